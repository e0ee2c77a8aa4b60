"""Figures as Markdown and as JSON, with the machine that gave them."""

import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from bench.compare.rounds import Contest, Entry
from bench.compare.stores import Store
from bench.compare.workloads import ENGINES, PEERS, WORKLOADS


def conditions(store: Store) -> dict[str, str]:
    """Call it before measuring, while the load is still that of other programs."""
    return {
        "Processor": f"{_processor()}, {os.cpu_count()} logical cores",
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "System": platform.platform(),
        "Load at the start": f"{psutil.getloadavg()[0]:.2f}",
        "Database": store.describe(),
        "Python": platform.python_version(),
        "Callsheet": version("callsheet"),
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")  # on Linux, `platform` knows only the architecture
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]], facts: dict[str, str]) -> str:
    table = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([*table, "", *(f"- {name}: {fact}" for name, fact in facts.items())])


def _standings(contests: Iterable[Contest]) -> Iterator[tuple[Contest, Entry, float | None]]:
    """Each of Callsheet's entries, with the better peer's median divided by its own."""
    for contest in contests:
        peers = [best.median for peer in PEERS if (best := contest.best(peer))]
        for entry in contest.entries:
            if entry.engine == "callsheet":
                yield (
                    contest,
                    entry,
                    min(peers) / entry.median if peers and not entry.dropped and entry.median else None,
                )


def _figure(entry: Entry | None) -> str:
    if entry is None or entry.dropped:
        return "timed out"
    return f"{entry.median:,.0f}" if entry.median >= 100 else f"{entry.median:#.3g}"


def comparison_markdown(contests: Sequence[Contest], with_peers: bool, facts: dict[str, str]) -> str:
    rows = []
    for contest, entry, ratio in _standings(contests):
        workload = WORKLOADS[contest.workload]
        title = f"`{contest.workload}`: {workload.title.format(n=contest.n)}"
        row = [f"{title} ({entry.label})" if entry.label else title, workload.unit, _figure(entry)]
        if with_peers:
            for best in map(contest.best, PEERS):
                row.append(f"{_figure(best)} ({best.label})" if best and best.label else _figure(best))
            row.append("" if ratio is None else f"{ratio:.2f}x")
        rows.append(row)
    engines = [*ENGINES.values(), "Better peer / Callsheet"] if with_peers else [ENGINES["callsheet"]]
    return markdown(["Workload", "Unit", *engines], rows, facts)


def comparison_json(contests: Sequence[Contest], facts: dict[str, str]) -> dict[str, Any]:
    rows = [
        {
            "workload": contest.workload,
            "n": contest.n,
            "unit": WORKLOADS[contest.workload].unit,
            "settings": entry.settings,
            "callsheet": None if entry.dropped else entry.median,
            **{peer: best.median for peer in PEERS if (best := contest.best(peer))},
            "ratio": ratio,
        }
        for contest, entry, ratio in _standings(contests)
    ]
    return {"conditions": facts, "rows": rows, "trials": [asdict(contest) for contest in contests]}
