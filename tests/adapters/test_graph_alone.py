"""An adapted graph gives the result that it gives alone, or is refused."""

import asyncio
import operator
import threading
from base64 import b64decode
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import IntFlag, StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.channels import AnyValue, EphemeralValue, LastValueAfterFinish, NamedBarrierValue, Topic, UntrackedValue
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphRecursionError
from langgraph.func import task
from langgraph.graph import END, START, StateGraph
from langgraph.managed import IsLastStep, RemainingSteps
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel, PrivateAttr, SecretStr, field_validator
from pydantic_core import to_jsonable_python

import callsheet as cs
from tests.adapters.frameworks import alone, decide, flow_of, outcome, turn_by_turn
from tests.support.flows import QUICK, flow


class State(TypedDict, total=False):
    prompt: str
    log: Annotated[list, operator.add]
    value: Any
    other: Any
    scratch: Annotated[Any, UntrackedValue]
    remaining: RemainingSteps
    is_last: IsLastStep


class Log(TypedDict):
    log: Annotated[list, operator.add]


def chain(*nodes, state=State, output=None):
    built = StateGraph(state, output_schema=output).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return built.add_edge(START, "n0")


def says(text):
    return lambda _: {"log": [text]}


def reads(key):
    return lambda state: {"log": [repr(state.get(key, "nothing"))]}


def silent(_):
    return None


def asks(_):
    return {"log": [interrupt("Go on?")]}


async def assert_same(make, **options):
    expected = await alone(make(), {"prompt": "hi"}, options.get("config"))
    output, states = await turn_by_turn(make(), {"prompt": "hi"}, options=options)
    assert to_jsonable_python(output) == to_jsonable_python(expected)
    return states


CHANNELS = {
    "last": lambda: str,
    "reduced": lambda: Annotated[str, operator.add],
    "any": lambda: Annotated[str, AnyValue],
    "ephemeral": lambda: Annotated[str, EphemeralValue],
    "untracked": lambda: Annotated[str, UntrackedValue],
    "topic": lambda: Annotated[list, Topic(str)],
    "accumulated": lambda: Annotated[list, Topic(str, accumulate=True)],
    "after finish": lambda: Annotated[str, LastValueAfterFinish],
    "barrier": lambda: Annotated[str, NamedBarrierValue(str, {"a", "b"})],
    "delta": lambda: Annotated[list, DeltaChannel(lambda old, new: [*old, *new], snapshot_frequency=2)],
}


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("shape", ["a ? ? b ?", "a b - - -", "a ? ! ? b ?"])
async def test_a_channel_of_each_class(channel, shape):
    nodes = {"a": lambda _: {"value": "a"}, "b": lambda _: {"value": "b"}, "?": reads("value"), "-": silent, "!": asks}

    class Held(Log):
        prompt: str
        value: CHANNELS[channel]()

    await assert_same(lambda: chain(*map(nodes.get, shape.split()), state=Held))


async def test_a_transcript():
    class Chat(Log):
        prompt: str
        messages: Annotated[list, TranscriptChannel(list)]

    def reply(state):
        return {"messages": [AIMessage(f"{len(state['messages'])}", id=f"m{len(state['messages'])}")]}

    await assert_same(lambda: chain(reply, reply, asks, reply, reads("messages"), state=Chat))


def fans_out():
    built = chain(says("start")).add_node("each", lambda sent: {"log": [repr(sent)]})
    built.add_node("last", reads("log"), defer=True).add_sequence([("slow", says("slow")), ("slower", says("slower"))])
    built.add_conditional_edges("n0", lambda _: [Send("each", (1, 2)), Send("each", {"n": (3,)}), "slow"])
    return built.add_edge("each", "last")


def sends_an_untracked_value():
    built = chain(says("start")).add_node("each", reads("scratch"))
    return built.add_conditional_edges("n0", lambda _: [Send("each", {"scratch": "page"})])


def joins():
    built = chain(says("a"), says("b"), says("c")).add_node("quick", says("quick")).add_node("join", reads("log"))
    return built.add_edge(START, "quick").add_edge(["n2", "quick"], "join")


def jumps():
    inner = chain(lambda _: Command(graph=Command.PARENT, goto="far", update={"value": (1,)})).compile()
    built = chain(lambda _: Command(goto="inner", update={"log": Overwrite(["new"])}))
    return built.add_node("inner", inner).add_node("far", reads("value"))


def remembers_in_a_subgraph():
    inner = chain(reads("value"), reads("log")).compile(checkpointer=True)
    built = chain(lambda state: {"value": state.get("value", 0) + 1}, lambda s: {"other": inner.invoke(s)["log"]})
    return built.add_conditional_edges("n1", lambda state: END if state["value"] == 3 else "n0")


def changes_in_place():
    def share(_):
        return {"value": (items := [{"done": False}]), "other": items[0]}

    def change(state):
        state["other"]["done"] = True
        state["log"].append("never returned")

    return chain(share, change, silent, reads("value"))


def runs_tasks():
    double = task(lambda n: (n, n), name="double")
    return chain(says("a"), lambda _: {"value": [double(n).result() for n in (1, 2)]}, reads("value"))


def recovers():
    built = chain(says("a")).add_node("last", reads("log"))
    built.add_node("bad", lambda _: 1 / 0, error_handler=lambda _: Command(update={"log": ["handled"]}, goto="last"))
    return built.add_edge("n0", "bad")


class Modelled(BaseModel):
    prompt: str
    log: Annotated[list, operator.add] = []
    pair: tuple[int, int] = (0, 0)


SHAPES = {
    **{make.__name__: make for make in (fans_out, sends_an_untracked_value, joins, jumps, remembers_in_a_subgraph)},
    **{make.__name__: make for make in (changes_in_place, runs_tasks, recovers)},
    "a model": lambda: chain(lambda _: {"pair": (1, 2)}, lambda state: {"log": [repr(state)]}, state=Modelled),
    "no output": lambda: chain(silent, silent, output=TypedDict("Unwritten", {"value": int})),
    "no checkpoints inside": lambda: chain(silent, chain(says("a"), says("b")).compile(checkpointer=False), silent),
    "steps left": lambda: chain(*[reads("remaining")] * 2, asks, *[reads("remaining")] * 2),
    "steps left inside": lambda: chain(silent, chain(reads("remaining"), asks, reads("remaining")).compile(), silent),
    "untracked inside": lambda: chain(silent, chain(lambda _: {"scratch": 1}, reads("scratch"), output=Log).compile()),
    "a live resource": lambda: chain(
        lambda _: {"scratch": threading.Lock()}, lambda state: {"log": [state["scratch"].locked()]}, output=Log
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_graph_of_each_shape(shape):
    await assert_same(SHAPES[shape])


@pytest.mark.parametrize("limit", [6, 25])  # LangChain takes 25 for a limit that was not set
@pytest.mark.parametrize("until", [lambda state: state["remaining"] <= 2, lambda state: state["is_last"]])
async def test_a_graph_that_watches_its_steps_stops_in_time(limit, until):
    def make():
        built = chain(lambda state: {"log": [state["remaining"]], "value": until(state)})
        return built.add_conditional_edges("n0", lambda state: END if state["value"] else "n0")

    await assert_same(make, config={"recursion_limit": limit})


@pytest.mark.parametrize("first", [{}, {"scratch": "held"}])
@pytest.mark.parametrize("limit", [2, 3])
async def test_the_recursion_limit_allows_as_many_steps(limit, first):
    ran = []
    built = chain(*[lambda _: ran.append(1) or first] * 3)
    with pytest.raises(GraphRecursionError):
        await alone(built, {"prompt": "hi"}, {"recursion_limit": limit})
    with pytest.raises(cs.Permanent, match=f"recursion_limit of {limit}"):
        await turn_by_turn(built, {"prompt": "hi"}, options={"config": {"recursion_limit": limit}})
    assert len(ran) == 2 * limit


class Accept(BaseModel):
    reason: str


class Decline(BaseModel):
    reason: str


class Verdict(BaseModel, extra="allow"):
    choice: Accept | Decline
    cents: int = 1
    _note: str = PrivateAttr("")

    @field_validator("cents")
    @classmethod
    def _from_euros(cls, euros):
        return euros * 100


@dataclass(frozen=True, slots=True)
class Point:
    at: tuple
    size: int = field(init=False, default=3)


class Pair(NamedTuple):
    left: Any
    right: Any


class Colour(StrEnum):
    RED = "red"


class Mode(IntFlag):
    READ = 1
    WRITE = 2


def verdict():
    made = Verdict(choice=Decline(reason="no"), cents=2, more=(1,))
    made._note = "private"
    return made


def cycle():
    items = []
    items.append((items,))
    return items


VALUES = [
    *([("a", 1)], {(1, 2): {3}, 4: frozenset([(5,)])}, 2**80, -0.0, b"x", bytearray(b"x"), cycle(), ["same", 0]),
    *(Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), deque([1], 2), Pair((1,), Point((2,)))),
    *(Decimal("1.10"), UUID(int=1), Path("a/b"), date(2026, 1, 2), timedelta(1), datetime(2026, 1, 2, tzinfo=UTC)),
    *(datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")), Colour.RED, Mode.READ | Mode.WRITE),
    *(verdict(), AIMessage("hi").text, AIMessage("", additional_kwargs={"parsed": Decline(reason="no")})),
    {"größe": "a\udc80"},
    ToolMessage("found", tool_call_id="1", artifact=[Document("page")]),
]


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
async def test_values_come_back_as_they_were(checkpointer):
    seen = []
    graph = chain(lambda _: {"value": VALUES}, silent, lambda state: seen.extend(state["value"]), output=Log)
    await turn_by_turn(graph.compile(checkpointer), {"prompt": "hi"})
    for before, after in zip(VALUES, seen, strict=True):
        assert (type(after), repr(after)) == (type(before), repr(before))
        assert before is VALUES[6] or after == before  # a cycle cannot be compared


class Plain:
    pass


@pytest.mark.parametrize(
    "value", [Plain(), ValueError("lost"), defaultdict(lambda: 1), [threading.Lock()], SecretStr("key")]
)
@pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
async def test_a_value_that_cannot_come_back_is_refused(value, checkpointer):
    graph = chain(lambda _: {"value": value}, reads("value")).compile(checkpointer)
    with pytest.raises(cs.Permanent, match=r"state at 'value' holds a .*, which cannot be restored.*UntrackedValue"):
        await turn_by_turn(graph, {"prompt": "hi"})


async def test_a_value_that_no_later_turn_needs_is_not_refused():
    built = chain(says("a"), lambda _: {"value": threading.Lock()}, output=Log)
    assert (await turn_by_turn(built, {"prompt": "hi"}))[0] == built.compile().invoke({"prompt": "hi"})


async def test_the_graphs_own_serializer_stores_what_only_it_can():
    checkpointer = InMemorySaver(serde=JsonPlusSerializer(pickle_fallback=True))
    built = chain(lambda _: {"value": Plain()}, lambda state: {"log": [type(state["value"]).__name__]}, output=Log)
    assert (await turn_by_turn(built.compile(checkpointer), {"prompt": "hi"}))[0] == {"log": ["Plain"]}


def test_a_thread_of_the_graphs_own_checkpointer_is_refused():
    options = {"config": {"configurable": {"thread_id": "ann"}}}
    with pytest.raises(cs.Refused, match="would not remember thread 'ann'"):
        cs.adapt(chain(silent).compile(InMemorySaver()), name="helper", options=options)


async def test_an_untracked_value_holds_its_turn_open_and_is_never_stored(sqlite_url):
    def use(state):
        return {"log": [len(state["scratch"])]}

    def drop(_):
        return {"scratch": None}

    fetch = lambda _: {"scratch": "s3cret-token"}  # noqa: E731
    built = chain(says("a"), fetch, use, drop, reads("scratch"), fetch, asks, reads("scratch"), output=Log)
    flow = flow_of(built, name="helper")
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    assert waiting.task == "helper.turn[4].ask[0]"
    view = await decide(sqlite_url, flow, "approve", waiting.task)
    assert view.output == await alone(built, {"prompt": "hi"}) == {"log": ["a", 12, "None", True, "'nothing'"]}
    _, states = await turn_by_turn(built, {"prompt": "hi"})
    assert not any(
        b"s3cret" in b64decode(state["saved"]) + b64decode(state.get("untracked", "  ")[1]) for state in states
    )


async def test_the_graphs_configuration_is_never_stored():
    config = {"configurable": {"api_key": "s3cret"}, "metadata": {"tenant": "s3cret"}}
    built = chain(lambda _, config: {"log": [len(config["configurable"]["api_key"])]}, chain(silent, asks).compile())
    output, states = await turn_by_turn(built, {"prompt": "hi"}, options={"config": config})
    assert output["log"][0] == 6 and not any(b"s3cret" in b64decode(state["saved"]) for state in states)


async def test_steps_that_share_a_turn_have_request_ids_of_their_own_on_every_attempt(sqlite_url):
    ids = []

    def pay(_):
        ids.append(cs.context().request_id)
        assert cs.context().request_id == ids[-1]
        if len(ids) == 2:
            raise ConnectionError

    built = chain(lambda _: {"scratch": "held"}, output=Log)
    built.add_sequence([("first", pay), ("second", pay)]).add_edge("n0", "first")
    helper = cs.adapt(built, name="helper", idempotent=True)
    view = await outcome(sqlite_url, flow("${a}", a={"call": helper, "retry": QUICK}), {})
    assert view.state == "SUCCEEDED"
    assert ids[0] != ids[1] and ids[2:] == ids[:2]


@pytest.mark.parametrize("is_beside", [False, True])
async def test_no_handler_follows_a_timeout_after_another_nodes_error(is_beside, sqlite_url):
    ran = []

    def declined(_):
        raise cs.Permanent("declined")

    async def pay(_):
        ran.append("card")
        try:
            await asyncio.Event().wait()
        finally:
            for _ in range(50):  # as one that closes a connection
                await asyncio.sleep(0)

    async def by_cheque(_):
        ran.append("cheque")

    built = chain(lambda _: {"scratch": "held"}, output=Log).add_edge("n0", "check")
    if is_beside:
        built.add_edge("n0", "pay")
    built.add_node("check", declined, error_handler=lambda _: Command(goto="pay"))
    built.add_node("pay", pay, timeout=0.2, error_handler=by_cheque)
    view = await outcome(sqlite_url, flow_of(built, name="helper"))
    assert (ran, [each.reason for each in view.waiting]) == (["card"], ["unknown"])


async def test_a_cancel_stops_steps_that_share_a_turn_and_they_never_go_on_without_their_value(sqlite_url):
    ran, entered = [], asyncio.Event()

    async def pay(_):
        ran.append("first")
        entered.set()
        while not cs.context().cancel_requested:
            await asyncio.sleep(0)

    built = chain(lambda _: {"scratch": "s3cret"}, pay, lambda _: ran.append("second"), output=Log)
    async with cs.Engine(sqlite_url, config=cs.Config()) as engine:
        run = await engine.start(flow(a={"call": cs.adapt(built, name="helper")}))
        await entered.wait()
        await run.cancel()
        assert ((await run.settled()).state, ran) == ("CANCELLED", ["first"])
        await run.retry()
        view = await run.settled()
    assert (view.state, ran) == ("FAILED", ["first"])
    assert "cancelled while it held an UntrackedValue" in view.status
