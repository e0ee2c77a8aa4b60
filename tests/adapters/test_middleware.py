"""LangChain's `create_agent` with its own middleware, alone and adapted."""

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, Field

import callsheet as cs
from tests.adapters.frameworks import alone, decide, outcome, turn_by_turn

ASK = {"messages": "Refund ann@example.com"}


class Scripted(BaseChatModel):
    """Makes each round of calls, and then says what it was shown."""

    rounds: list = Field(default_factory=list)
    asked: list = Field(default_factory=list)
    is_down: bool = False

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        if self.is_down:
            raise ValueError("down")
        self.asked.append(turn := len(self.asked))
        wanted = self.rounds[turn] if turn < len(self.rounds) else []
        calls = [{"name": name, "args": args, "id": f"c{turn}.{n}"} for n, (name, args) in enumerate(wanted)]
        shown = "" if calls else " | ".join(message.text for message in messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(shown, tool_calls=calls))])


def refunds(*amounts):
    return [("refund", {"amount": amount}) for amount in amounts]


def agent(paid, middleware, rounds, **settings):
    def refund(amount: int) -> str:
        """Pays money back."""
        if amount < 0:
            raise cs.Permanent("no such amount")
        paid.append(amount)
        return f"paid {amount}"

    model = Scripted(rounds=rounds, is_down=settings.pop("is_down", False))
    return create_agent(model, [refund], middleware=middleware, name="helper", **settings)


def approving(request):
    if "action_requests" in request:
        return {"decisions": [{"type": "approve"} for _ in request["action_requests"]]}
    return {"type": "approve"}


def review(mode="batched", config=True):
    return stock.HumanInTheLoopMiddleware({"refund": config}, interrupt_mode=mode)


class Receipt(BaseModel):
    lines: tuple[int, ...]


FIVE = [refunds(amount) for amount in range(5)]
CASES = {
    "none": lambda: ([], [refunds(1, 2), refunds(3)]),
    "tool run limit": lambda: ([stock.ToolCallLimitMiddleware(run_limit=1)], FIVE),
    "tool thread limit": lambda: ([stock.ToolCallLimitMiddleware(thread_limit=2, exit_behavior="end")], FIVE),
    "model run limit": lambda: ([stock.ModelCallLimitMiddleware(run_limit=2)], FIVE),
    "review": lambda: ([review()], [refunds(1, 2), refunds(3)]),
    "review of each call": lambda: ([review("per_call")], [refunds(1, 2), refunds(3)]),
    "review and a run limit": lambda: ([review(), stock.ToolCallLimitMiddleware(run_limit=1)], [refunds(1, 2), *FIVE]),
    "review and a thread limit": lambda: ([review(), stock.ToolCallLimitMiddleware(thread_limit=2)], FIVE),
    "summary": lambda: (
        [stock.SummarizationMiddleware(Scripted(), trigger=("messages", 4), keep=("messages", 2))],
        FIVE[:3],
    ),
    "context editing": lambda: ([stock.ContextEditingMiddleware(edits=[stock.ClearToolUsesEdit(1, keep=1)])], FIVE[:3]),
    "pii": lambda: ([stock.PIIMiddleware("email", apply_to_output=True)], FIVE[:1]),
    "todos": lambda: (
        [stock.TodoListMiddleware()],
        [[("write_todos", {"todos": [{"content": "a", "status": "pending"}]})]],
    ),
    "tool retry": lambda: ([stock.ToolRetryMiddleware(initial_delay=0, jitter=False)], [refunds(-1), refunds(1)]),
    "emulator": lambda: ([stock.LLMToolEmulator(model=Scripted())], FIVE[:1]),
    "model retry": lambda: ([stock.ModelRetryMiddleware(initial_delay=0, jitter=False)], [], {"is_down": True}),
    "fallback": lambda: ([stock.ModelFallbackMiddleware(Scripted(rounds=FIVE[:2]))], [], {"is_down": True}),
    "structured": lambda: ([], [refunds(1), [("Receipt", {"lines": [1]})]], {"response_format": ToolStrategy(Receipt)}),
    "shell": lambda: ([stock.ShellToolMiddleware()], [[("shell", {"command": each})] for each in ("N=7", "echo $N")]),
}


@pytest.mark.parametrize("case", CASES)
async def test_an_agent_gives_what_it_gives_alone(case):
    async def result(run):
        middleware, rounds, *settings = CASES[case]()
        output = await run(agent(paid := [], middleware, rounds, **dict(*settings)))
        return output | {"messages": [(each.type, each.text) for each in output["messages"]]}, sorted(paid)

    async def adapted(graph):
        output, states = await turn_by_turn(graph, ASK)
        return output | {"questions": sum(len(state["asked"]) for state in states)}

    async def by_itself(graph):
        asked = []
        output = await alone(graph, ASK, answer=lambda request: asked.append(request) or approving(request))
        return output | {"questions": len(asked)}

    assert await result(adapted) == await result(by_itself)


def flow_of(graph, **settings):
    helper = cs.adapt(graph, **settings)

    @cs.flow
    def support(question: str):
        return helper(messages=question)["messages"][-1]["content"]

    return support


async def test_a_run_limit_holds_with_each_step_stored(db):
    view = await outcome(db, flow_of(agent(paid := [], [stock.ToolCallLimitMiddleware(run_limit=1)], FIVE)))
    assert (view.state, paid) == ("SUCCEEDED", [0])
    assert sum(task.kind == "call" for task in view.tasks) == 13  # six replies, their six checks and the refund


def edited(shown, amount):
    if "action_requests" in shown:
        return shown | {"action_requests": [edited(shown["action_requests"][0], amount), *shown["action_requests"][1:]]}
    return shown | {"args": {"amount": amount}}


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize(
    ("action", "on_reject", "state", "payments", "told"),
    [
        ("approve", None, "SUCCEEDED", [30], "paid 30"),
        ("edit", None, "SUCCEEDED", [20], "paid 20"),
        ("respond", None, "SUCCEEDED", [], "paid by hand"),
        ("reject", "continue", "SUCCEEDED", [], "with reason: too much"),
        ("reject", None, "FAILED", [], ""),
    ],
)
async def test_a_review_is_an_approval(sqlite_url, mode, action, on_reject, state, payments, told):
    flow = flow_of(agent(paid := [], [review(mode)], [refunds(30)]), on_reject=on_reject)
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    response = {"type": "respond", "message": "paid by hand"}
    given = {
        "edit": {"value": edited(waiting.show, 20)},
        "respond": {"value": {"decisions": [response]} if mode == "batched" else response},
        "reject": {"comment": "too much"},
    }
    verb = "reject" if action == "reject" else "approve"
    view = await decide(sqlite_url, flow, verb, waiting.task, **given.get(action, {}))
    assert (view.state, paid) == (state, payments), view.status
    assert told in (view.output or "")


@pytest.mark.parametrize(
    ("allowed", "edit", "payments", "message"),
    [
        (["approve", "edit"], lambda shown: edited(shown, 20), [2, 20], ""),
        (["approve"], lambda shown: edited(shown, 20), [], "allowed_decisions of 'refund' are approve, not edit"),
        (["approve", "edit"], lambda shown: {"action_requests": shown["action_requests"][1:]}, [], "keep all 2"),
        (["approve", "edit"], lambda shown: {"action_requests": [{}, {}]}, [], "must keep its 'name' and its 'args'"),
        (["approve", "edit"], lambda shown: edited(shown, "900"), [], "'amount' of 'refund' is not text"),
        (["approve", "edit"], lambda shown: shown | {"decisions": [{"type": "edit"}] * 2}, [], "where they are shown"),
    ],
)
async def test_an_edit_of_a_batch(sqlite_url, allowed, edit, payments, message):
    flow = flow_of(agent(paid := [], [review(config={"allowed_decisions": allowed})], [refunds(1, 2)]))
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    view = await decide(sqlite_url, flow, "approve", waiting.task, value=edit(waiting.show))
    assert sorted(paid) == payments
    if message:
        [again] = view.waiting
        assert message in again.show.pop("edit_refused") and again.show == waiting.show
        view = await decide(sqlite_url, flow, "approve", again.task)
    assert (view.state, sorted(paid)) == ("SUCCEEDED", payments or [1, 2])


async def test_an_edit_that_one_calls_review_does_not_allow_is_asked_again(sqlite_url):
    flow = flow_of(agent(paid := [], [review("per_call", config={"allowed_decisions": ["approve"]})], [refunds(1, 2)]))
    first, second = (await outcome(sqlite_url, flow)).waiting
    await decide(sqlite_url, flow, "approve", first.task)
    [again] = (await decide(sqlite_url, flow, "approve", second.task, value=edited(second.show, 20))).waiting
    assert again.show.pop("edit_refused") and (again.show, paid) == (second.show, [])
    assert ((await decide(sqlite_url, flow, "approve", again.task)).state, sorted(paid)) == ("SUCCEEDED", [1, 2])


@pytest.mark.parametrize("hook", ["wrap_model_call", "wrap_tool_call"])
@pytest.mark.parametrize("place", ["alone", "among others", "in a subgraph"])
def test_middleware_that_is_only_sync_is_refused_before_anything_runs(hook, place):
    @getattr(stock, hook)
    def audit(request, handler):
        return handler(request)

    before, after = [stock.ToolRetryMiddleware(), stock.ModelRetryMiddleware()], [review("per_call")]
    graph = agent([], [audit] if place == "alone" else [*before, audit, *after, stock.TodoListMiddleware()], [])
    if place == "in a subgraph":
        graph = StateGraph(MessagesState).add_node("inner", graph).add_edge(START, "inner")
    with pytest.raises(cs.Refused, match=f"'audit' has only a sync {hook}.*async def"):
        cs.adapt(graph, name="helper")


@pytest.mark.parametrize(
    ("command", "state"), [("sleep 5", "BLOCKED"), ("echo ann@example.com", "BLOCKED"), ("false", "SUCCEEDED")]
)
async def test_a_shell_command_whose_output_is_lost_is_in_doubt(command, state, sqlite_url, tmp_path):
    policy = stock.HostExecutionPolicy(command_timeout=0.2 if "sleep" in command else 30, termination_timeout=0.1)
    rules = [stock.RedactionRule("email", strategy="block")]
    shell = stock.ShellToolMiddleware(tmp_path, execution_policy=policy, redaction_rules=rules)
    rounds = [[("shell", {"command": f"echo paid >> ledger; {command}"})]] * 2
    view = await outcome(sqlite_url, flow_of(agent([], [shell], rounds)))
    assert (view.state, (tmp_path / "ledger").read_text().count("paid")) == (state, 1 if state == "BLOCKED" else 2)


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_a_rejection_that_a_review_does_not_allow_says_so(mode, sqlite_url):
    graph = agent(paid := [], [review(mode, {"allowed_decisions": ["approve", "edit"]})], [refunds(30)])
    [waiting] = (await outcome(sqlite_url, flow := flow_of(graph, on_reject="continue"))).waiting
    view = await decide(sqlite_url, flow, "reject", waiting.task)
    assert (view.state, paid) == ("FAILED", []) and "allowed_decisions of 'refund'" in view.error["message"]


FILLED = {"action": "accept", "content": {"ok": True}}


@pytest.mark.parametrize(
    ("required", "verb", "given", "expected"),
    [
        ([], "approve", {}, {"action": "accept", "content": {}}),
        (["ok"], "reject", {}, {"action": "decline"}),
        (["ok"], "approve", {"value": {"responses": {"k": FILLED}}}, FILLED),
        (["ok"], "approve", {}, "The MCP server asks for ok"),
        (["ok"], "approve", {"value": {"ok": True}}, "needs a response to each request"),
    ],
)
async def test_an_mcp_servers_question_is_an_approval(required, verb, given, expected, sqlite_url):
    request = {"key": "k", "message": "Pay?", "mode": "form", "requested_schema": {"required": required}}
    question, heard = {"type": "mcp_elicitation", "tool_name": "pay", "requests": [request]}, []

    def pay(_):
        heard.append(interrupt(question)["responses"]["k"])  # as langchain.mcp asks

    graph = StateGraph(MessagesState).add_node(pay).add_edge(START, "pay").compile(name="helper")
    [waiting] = (await outcome(sqlite_url, flow := flow_of(graph, on_reject="continue"))).waiting
    view = await decide(sqlite_url, flow, verb, waiting.task, **given)
    if isinstance(expected, str):
        assert not heard and expected in str((view.error, view.waiting))
    else:
        assert (view.state, heard) == ("SUCCEEDED", [expected])
