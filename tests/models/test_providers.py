"""What only one provider, or one kind of Chat Completions server, does."""

import json
import re
import sys
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

import callsheet as cs
from callsheet.flow.values import decode
from tests.models.test_replies import COUNTS, stock_tool
from tests.support.flows import QUICK, flow
from tests.support.provider_servers import CACHED, INPUT, OUTPUT, WORDS, AnthropicServer, Failure, Said, events
from tests.support.scripted_server import Reply

chat, anthropic, gemini = (
    pytest.mark.parametrize("server", [it], indirect=True) for it in ("chat", "anthropic", "gemini")
)
whole = pytest.mark.parametrize("heard", [None], ids=["whole"])
LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}


def written(server, *deltas, message=None, end="stop", usage=None):
    """A reply that is spelled out: as `deltas` in a stream, and otherwise as `message` or the one delta."""

    def reply(request):
        if not request.json.get("stream"):
            return Reply(server.completion(message or deltas[0], end, usage))
        return events([*(server.chunk(delta, usage=usage) for delta in deltas), server.chunk(None, end, usage)])

    return reply


def counting(seen, **keys):
    return flow("${a}", a={"agent": {"instructions": "Count.", "tools": [stock_tool(seen)]}, **keys})


def tool_call(index, id, arguments):
    return {"index": index, "id": id, "type": "function", "function": {"name": "stock", "arguments": arguments}}


@chat
async def test_tool_calls_with_null_ids_and_objects_for_arguments_run(server, result):
    seen, calls = [], [tool_call(0, None, {"sku": "a"}), tool_call(1, None, '{"sku": "b"}')]
    pieces = [tool_call(0, None, ""), {"index": 0, "function": {"arguments": {"sku": "a"}}}, calls[1]]
    deltas = [{"tool_calls": [piece]} for piece in pieces]
    server.then(written(server, *deltas, message={"tool_calls": calls}, end="tool_calls"), "Six")
    assert (await result(counting(seen)), sorted(seen)) == ("Six", ["a", "b"])
    *_, asked, first, second = server.requests[-1].json["messages"]
    ids = [call["id"] for call in asked["tool_calls"]]
    assert all(ids) and len(set(ids)) == 2
    assert [(it["tool_call_id"], it["content"]) for it in (first, second)] == [
        (ids[0], "three of a"),
        (ids[1], "three of b"),
    ]


@chat
@pytest.mark.parametrize("heard", [[]], ids=["streamed"])
async def test_calls_that_share_an_index_and_have_no_id_are_told_apart(server, result):
    seen, calls = [], [tool_call(0, None, {"sku": sku}) for sku in "abc"]
    server.then(written(server, *({"tool_calls": [call]} for call in calls), end="tool_calls"), "Nine")
    assert (await result(counting(seen)), sorted(seen)) == ("Nine", ["a", "b", "c"])
    server.then(written(server, *[{"tool_calls": calls[:1]}] * 2, end="tool_calls"), "None")
    assert (await result(counting(seen)), len(seen)) == ("None", 3)
    growing = [tool_call(0, "c", '{"sku": ""}'), tool_call(0, None, '{"sku": "a"}')]
    server.then(written(server, *({"tool_calls": [call]} for call in growing), end="tool_calls"), "None")
    assert (await result(counting(seen)), len(seen)) == ("None", 3)


@chat
@whole
async def test_a_number_for_a_decimal_keeps_its_digits(server, result):
    seen, digits = [], "1.000000000000000001"

    @cs.step(name="stock", idempotent=True)
    def price(amount: Decimal) -> None:
        seen.append(amount)

    arguments = f'{{"amount": {digits}}}'
    server.then(written(server, {"tool_calls": [tool_call(0, "c", arguments)]}), f'{{"value": {digits}}}')
    server.then(f'{{"tasks": [{{"name": "x", "call": "stock", "with": {arguments}}}]}}', f'{{"done": {digits}}}')
    for kind in ("agent", "planner"):
        node = {kind: {"instructions": "Price it.", "tools": [price]}, "returns": "Decimal"}
        assert Decimal(await result(flow("${a}", a=node))) == Decimal(digits)
    assert seen == [Decimal(digits)] * 2


@pytest.mark.parametrize("server", ["chat", "anthropic"], indirect=True)
@whole
async def test_a_decimal_keeps_its_digits_in_arguments_that_come_as_an_object(server, result):
    seen, digits = [], "1.000000000000000001"

    @cs.step(name="stock", idempotent=True)
    def price(amount: Decimal) -> None:
        seen.append(amount)

    body = server.whole(Said(calls=[("stock", {"amount": 1.5})]), server.ENDS["calls"])
    text = json.dumps(body).replace(json.dumps('{"amount": 1.5}'), '{"amount": 1.5}').replace("1.5", digits)
    server.then(Reply(text.encode(), headers={"Content-Type": "application/json"}), "Done")
    assert await result(flow("${a}", a={"agent": {"instructions": "Price it.", "tools": [price]}})) == "Done"
    assert seen == [Decimal(digits)]
    if isinstance(server, AnthropicServer):
        assert list(server.requests[-1].json["messages"][1]["content"][0]["input"]) == ["amount"]


@chat
@pytest.mark.parametrize("heard", [[]], ids=["streamed"])
async def test_a_decimal_keeps_its_digits_in_an_object_that_is_streamed(server, result):
    seen, digits = [], "1.000000000000000001"

    @cs.step(name="stock", idempotent=True)
    def price(amount: Decimal) -> None:
        seen.append(amount)

    chunks = [server.chunk({"tool_calls": [tool_call(0, "c", {"amount": 1.5})]}), server.chunk(None, "tool_calls")]
    text = "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks).replace("1.5", digits)
    server.then(Reply(text.encode(), headers={"Content-Type": "text/event-stream"}), "Done")
    assert await result(flow("${a}", a={"agent": {"instructions": "Price it.", "tools": [price]}})) == "Done"
    assert seen == [Decimal(digits)]


@chat
@pytest.mark.parametrize("heard", [[]], ids=["streamed"])
async def test_a_listener_hears_no_reasoning_from_a_server_that_is_known_to_leave_out_the_opening_tag(attempt, heard):
    await attempt("Probably a lie.\n</think>\n\nSpam")
    for text, answer in [
        ('I will say "Ham."</think>Ham it is', "Ham it is"),
        ("It ends with </think> as ever.\n</think>\n\nSpam", "Spam"),
        ("No reasoning this time", "No reasoning this time"),
    ]:
        heard.clear()
        assert decode((await attempt(text)).output) == "".join(heard) == answer
    heard.clear()
    await attempt("Nor this time")
    assert len(heard) > 1


@chat
async def test_other_servers_finish_reasons(server, attempt):
    ends = {"eos": "succeeded", "max_tokens": "invalid", "sensitive": "permanent", "tool_calls": "unknown"}
    for end, status in (ends | dict.fromkeys(["abort", "insufficient_system_resource"], "unknown")).items():
        assert (await attempt(written(server, {"content": "Let me look"}, end=end))).status == status, end


@chat
async def test_a_refusal_fails_an_agent_without_using_its_turns(server, result):
    server.default = written(server, {"refusal": "I decline to rate people."})
    with pytest.raises(cs.RunFailed, match="I decline to rate people"):
        await result(counting([]))
    assert len(server.requests) == 1


@chat
@whole
async def test_a_body_that_is_no_completion(server, attempt):
    outcome = await attempt(Reply({"code": 1004, "msg": "Log in first."}))
    assert (outcome.status, "Log in first." in outcome.error["message"]) == ("permanent", True)
    assert (
        await attempt(Reply(b'{"choices": [{"mess', headers={"Content-Type": "application/json"}))
    ).status == "unknown"
    broken = server.completion({"content": "You may"}, "error")
    broken["choices"][0]["error"] = {"message": WORDS}
    outcome = await attempt(Reply(broken))
    assert (outcome.status, WORDS in outcome.error["message"]) == ("unknown", True)


@chat
@whole
async def test_a_closing_tag_alone_ends_reasoning_unless_it_is_spoken_of(server, attempt):
    for text in ("It is a lie.</think>Spam", "是谎言。</think>Spam", "</think>Spam", "a lie</think>\n\nSpam"):
        assert decode((await attempt(text)).output) == "Spam"
    for text in (
        "End it with </think> and go on.",
        "End it with </think>\nThen go on.",
        "请用</think>结束。",
        "Write:\n```\n</think>\n```",
        "Write:\n<think>\nnotes\n</think>\nand then the answer.",
        '{"label": "Done.</think>"}',
    ):
        assert decode((await attempt(text)).output) == text
    beside = written(server, {"reasoning_content": "Hm.", "content": "Write:\n</think>\nlast."})
    assert decode((await attempt(beside)).output) == "Write:\n</think>\nlast."


@chat
@whole
@pytest.mark.parametrize("output", ["auto", "prompted"])
async def test_no_response_format_goes_beside_tools(server, result, output):
    seen = []
    server.then(Said(calls=[("stock", {"sku": "a"})]), '{"a": 3}')
    assert await result(counting(seen, returns="dict[str, int]"), output=output) == {"a": 3}
    for request in server.requests:
        assert "response_format" not in request.json and request.json["tool_choice"] == "auto"
        instructions = request.json["messages"][0]["content"] + request.json["messages"][1]["content"]
        assert "Count." in instructions and '"additionalProperties":{"type":"integer"}' in instructions


@chat
async def test_auto_gives_up_a_response_format_that_the_server_refuses(server, attempt):
    refusal = Reply({"error": {"message": "This response_format type is unavailable now"}}, 400)
    server.default = lambda request: refusal if "response_format" in request.json else '{"label": "spam"}'
    for _ in range(2):
        outcome = await attempt(returns=LABEL)
        assert (decode(outcome.output), outcome.usage["model_calls"]) == ({"label": "spam"}, 1)
    assert ["response_format" in request.json for request in server.requests] == [True, False, False]
    assert (await attempt(returns=LABEL, model=server.model_config(output="native"))).status == "permanent"


@chat
@whole
async def test_a_budgets_cap_comes_down_to_the_servers_limit_and_the_users_does_not(server, attempt):
    refusal = Reply({"error": {"message": "Invalid max_tokens value, the valid range is [1, 16384]"}}, 400)
    server.default = lambda request: refusal if request.json["max_tokens"] > 16384 else "Yes"
    for _ in range(2):
        assert (await attempt(options={"max_output_tokens": 60_000, "is_budgets_cap": True})).status == "succeeded"
    assert (await attempt(options={"max_output_tokens": 60_000})).status == "permanent"
    assert [request.json["max_tokens"] for request in server.requests] == [60_000, 32768, 16384, 16384, 60_000]


@chat
@whole
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (429, "Request too large for scripted on tokens per min (TPM): Limit 30000, Requested 60012."),
        (402, "This request requires more credits, or fewer max_tokens."),
        (400, "input length and `max_tokens` exceed context limit"),
    ],
)
async def test_a_budgets_cap_comes_down_for_one_request_to_what_there_is_room_for(server, attempt, status, words):
    refusal, options = (
        Reply({"error": {"message": words}}, status),
        {"max_output_tokens": 60_000, "is_budgets_cap": True},
    )
    assert (await attempt(refusal, "Yes", options=options)).status == "succeeded"
    throttle = Reply({"error": {"message": "Reduce the maximum tokens requested, or try again later."}}, 429)
    assert (await attempt(throttle, options=options)).status == "transient"
    assert [request.json["max_tokens"] for request in server.requests] == [60_000, 32768, 60_000]


@chat
async def test_tokens_that_a_server_reports_in_its_own_way_are_counted_once(server, attempt):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 150, "prompt_cache_hit_tokens": 60}
    model = server.model_config(price={"input": 10, "output": 100, "cache_read": 1})
    outcome = await attempt(written(server, {"content": "Yes"}, usage=usage), model=model)
    assert outcome.usage == {"model_calls": 1, "input_tokens": 100, "output_tokens": 50, "cost": 5460 / 1e6}


@chat
async def test_openrouters_reasoning_details_go_back_with_the_history(server, result):
    text = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    sealed = {"type": "reasoning.encrypted", "index": 1, "id": "c", "data": "sealed"}
    details, calls = (
        [text | {"text": "Look it up.", "signature": "signed"}, sealed],
        [tool_call(0, "c", '{"sku": "a"}')],
    )
    pieces = [text | {"text": "Look "}, text | {"text": "it up."}, text | {"signature": "signed"}, sealed]
    deltas = [*({"reasoning_details": [piece]} for piece in pieces), {"tool_calls": calls}]
    message = {"reasoning_details": details, "tool_calls": calls}
    server.then(written(server, *deltas, message=message, end="tool_calls"), "Three")
    assert await result(counting([])) == "Three"
    assert server.requests[-1].json["messages"][-2]["reasoning_details"] == details


@anthropic
@whole
async def test_claude_is_held_to_a_schema_only_if_it_has_no_open_mapping(server, attempt):
    await attempt('{"label": "spam"}', returns=LABEL)
    assert server.requests[0].json["output_config"]["format"]["type"] == "json_schema"
    outcome = await attempt(returns=COUNTS, model=server.model_config(output="native"))
    assert (outcome.status, "open mappings" in outcome.error["message"], len(server.requests)) == ("permanent", True, 1)


@anthropic
async def test_claudes_refusal_has_its_explanation(attempt):
    assert WORDS in (await attempt(Said(end="refused"))).error["message"]


@anthropic
async def test_a_known_price_covers_cached_tokens_under_a_large_cap(server, attempt, monkeypatch):
    from genai_prices import Usage, calc_price

    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    model = {"model": server.MODEL, "api_key": "mine"}
    outcome = await attempt("Yes", model=model, options={"max_output_tokens": 100_000})
    usage = Usage(input_tokens=INPUT, cache_read_tokens=CACHED, output_tokens=OUTPUT)
    price = calc_price(usage, "claude-sonnet-5-6", provider_id="anthropic")
    assert outcome.usage["cost"] == pytest.approx(float(price.total_price))


@gemini
async def test_a_decimal_that_a_float_may_have_rounded_is_asked_for_as_a_string(server, result):
    seen, digits = [], "0.123456789012345678"

    @cs.step(name="stock", idempotent=True)
    def price(amount: Decimal, share: float) -> None:
        seen.append(amount)

    amounts = (float("1.000000000000000001"), digits, 20)
    server.then(*(Said(calls=[("stock", {"amount": it, "share": 1 / 3})]) for it in amounts))
    server.then("Done", *(Said(calls=[("answer", {"value": it})]) for it in (float(digits), digits)))
    assert await result(flow("${a}", a={"agent": {"instructions": "Price it.", "tools": [price]}})) == "Done"
    assert seen == [Decimal(digits), 20]
    assert "Give it as a string" in server.requests[1].body.decode()
    node = {"agent": {"instructions": "Price it."}, "returns": "Decimal", "retry": QUICK}
    assert Decimal(await result(flow("${a}", a=node), output="tool")) == Decimal(digits)


@gemini
async def test_geminis_wait_and_blocked_prompt(server, attempt):
    body = server.error("rate")
    body["error"]["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "12.5s"}]
    assert (await attempt(Reply(body, 429))).retry_after == 12.5
    blocked = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
    outcome = await attempt(lambda request: events([blocked]) if "stream" in request.path else Reply(blocked))
    assert (outcome.status, "PROHIBITED_CONTENT" in outcome.error["message"]) == ("permanent", True)


@chat
@pytest.mark.filterwarnings("error::pydantic_ai.exceptions.UnsupportedSettingWarning")
async def test_bedrock_makes_one_request_for_each_attempt(server, attempt, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.default = Reply({"message": WORDS}, 429, {"x-amzn-ErrorType": "ThrottlingException"})
    outcome = await attempt(model={"model": "bedrock:amazon.nova-pro-v1:0"})
    assert (outcome.status, WORDS in outcome.error["message"], len(server.requests)) == ("transient", True, 1)


@anthropic
@whole
async def test_a_providers_missing_extra_is_named(attempt, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai.providers.anthropic", None)
    outcome = await attempt(Failure("bad"))
    assert (outcome.status, "the 'anthropic' extra" in outcome.error["message"]) == ("permanent", True)


def test_the_model_that_we_suggest_is_not_being_retired(pytestconfig):
    from pydantic_ai.providers.openai import OpenAIProvider

    starter = (pytestconfig.rootpath / "src/callsheet/cli/starter/callsheet.toml").read_text(encoding="utf-8")
    [name] = re.findall(r'"openai:(.*)"', starter)
    assert OpenAIProvider.model_profile("gpt-5-mini").get("deprecation")
    assert not OpenAIProvider.model_profile(name).get("deprecation")


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    ref: UUID = Field(default_factory=uuid4)


@gemini
async def test_what_a_model_leaves_out_is_unset(server, result):
    seen = []

    @cs.step(name="stock", writes=False)
    def send(patch: Patch) -> None:
        seen.append(patch.model_dump(exclude_unset=True))

    @cs.agent(tools=[send])
    def clerk() -> Patch:
        """Patch it."""

    @cs.flow
    def patching() -> None:
        send(clerk())

    server.then(Said(calls=[("stock", {"patch": {"email": None}})]), Said(calls=[("answer", {"name": "Bo"})]))
    await result(patching, output="tool")
    assert seen == [{"email": None}, {"name": "Bo"}]
