"""The workloads, and the settings in which each engine is tried on them."""

from dataclasses import dataclass
from typing import Any

from bench.compare import bodies

Settings = dict[str, Any]

ENGINES = {"callsheet": "Callsheet", "langgraph": "LangGraph", "dbos": "DBOS"}
PEERS = ("langgraph", "dbos")


@dataclass(frozen=True)
class Workload:
    """Lower figures are better. Each of Callsheet's settings is a row of the table; a peer shows only its best."""

    title: str
    sizes: tuple[int, ...]
    unit: str
    settings: dict[str, list[Settings]]


_SYNC: Settings = {"sync": True}
_FEW_THREADS: Settings = {"threads": 4}
_DELTA: Settings = {"delta": True}
_LOOP: Settings = {"loop": True}

WORKLOADS = {
    "chain": Workload(
        "{n:,} steps in a row",
        (200,),
        "s",
        {"callsheet": [{}, _SYNC], "langgraph": [{}, _SYNC, _LOOP, _SYNC | _LOOP], "dbos": [_FEW_THREADS, _SYNC]},
    ),
    "many": Workload(
        f"{{n:,}} runs of {bodies.MANY_STEPS} steps",
        (300,),
        "s",
        {"callsheet": [{}, _SYNC], "langgraph": [{}, _SYNC], "dbos": [_FEW_THREADS, _SYNC]},
    ),
    "fanout": Workload(
        "{n:,} items and a join",
        (1_000, 10_000),
        "s",
        {"callsheet": [{}, {"unbounded": True}], "langgraph": [{}, _SYNC, _DELTA], "dbos": [_FEW_THREADS]},
    ),
    "agents": Workload(
        f"{{n:,}} runs of {bodies.AGENT_STEPS} steps of {bodies.AGENT_SECONDS} s",
        (500,),
        "s",
        {"callsheet": [{}], "langgraph": [{}], "dbos": [_FEW_THREADS]},
    ),
    "bytes": Workload(
        "{n:,} outputs of 20 KiB",
        (50,),
        "bytes stored per byte",
        {"callsheet": [{}], "langgraph": [_DELTA], "dbos": [{}]},
    ),
    "signal": Workload(
        "event to next step, {n:,} runs waiting",
        (1_000,),
        "ms",
        {"callsheet": [{}], "langgraph": [{}, _SYNC], "dbos": [{}, _FEW_THREADS]},
    ),
}
