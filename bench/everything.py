"""Runs the comparison with the peers, then every other benchmark, on SQLite and PostgreSQL."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import chart
from bench.compare.bodies import AGENT_SECONDS, AGENT_STEPS
from bench.compare.rounds import ROOT
from bench.compare.workloads import ENGINES, PEERS, WORKLOADS
from bench.growth import Verdict, show

STORES = ("sqlite", "postgres")
# Each benchmark, with its options under --quick.
ON_EACH_STORE = {
    "compare": "--repeat 1 --n 50",
    "growth": "--repeat 1 --shrink 100",
    "load": "--seconds 2 --items 3000",
    "interfaces": "--lines 300 --approvals 100",
    "parked": "--runs 20 --seconds 2",
    "plans": "--tasks 20000",
    "pruning": "--runs 2000",
    "memory": "--entries 2000",
    "takeover": "--repeat 1",
    "soak": "--minutes 0.2",
}
ONCE = {
    "api": "--requests 500 --runs 10000",
    "reading": "--runs 1000 --tasks 200",
    "console": "--runs 1000 --tasks 200 --repeat 1",
    "agent_turns": "1x20",
    "tokens": "",
    "storm": "--seconds 3 --outage 1",
    "fleet": "--items 500 --runs 20",
    "kills": "--kills 5",
    "chaos": "--runs 100 --seconds 10 --lease 2",
    "simulate": "--seeds 50",
}
# By workload and size: on SQLite, and on PostgreSQL.
LEAST_RATIO = {
    ("many", 300): (20, 10),
    ("fanout", 10_000): (20, 10),
    ("chain", 200): (2, 1.5),
    ("signal", 1_000): (2, 2),
}
IDEAL = AGENT_STEPS * AGENT_SECONDS
MOST_FIGURE = {("agents", 500): (1.4 * IDEAL, 1.5 * IDEAL), ("bytes", 50): (1.15, 1.25)}


def verdicts(comparison: dict[str, Any], store: str) -> Iterator[Verdict]:
    """Targets apply to default settings, at each workload's own size."""
    for row in comparison["rows"]:
        what = f"`{row['workload']}`: {WORKLOADS[row['workload']].title.format(n=row['n'])}, {row['unit']}"
        what += "".join(f" ({setting})" for setting in row["settings"])
        figure = ", ".join(f"{name} {row[engine]:.3g}" for engine, name in ENGINES.items() if row.get(engine))
        figure += f": {row['ratio']:.2f}x" if row["ratio"] else ""
        key = None if row["settings"] else (row["workload"], row["n"])
        if key in LEAST_RATIO and any(peer in row for peer in PEERS):
            least = LEAST_RATIO[key][STORES.index(store)]
            yield Verdict(what, figure, f"at least {least}x", row["ratio"] >= least)
        elif key in MOST_FIGURE:
            most = MOST_FIGURE[key][STORES.index(store)]
            yield Verdict(what, figure, f"at most {most:.3g}", row["callsheet"] <= most)
        else:
            yield Verdict(what, figure)


def _python(module: str, words: list[str], stdout: int | None = None) -> subprocess.CompletedProcess[bytes]:
    print(f"\n## python -m {' '.join([module, *words])}\n", flush=True)
    return subprocess.run([sys.executable, "-m", module, *words], cwd=ROOT, stdout=stdout, check=True)


def _compare(store: str, words: list[str], folder: Path) -> dict[str, Any]:
    output = _python("bench", [*words, "--json"], subprocess.PIPE).stdout
    (folder / f"{store}.json").write_bytes(output)
    comparison = json.loads(output)
    show(verdicts(comparison, store), comparison["conditions"])
    return comparison


def main() -> None:
    benchmarks = ON_EACH_STORE | ONCE
    parser = argparse.ArgumentParser("python -m bench.everything", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks, help="default: all")
    parser.add_argument("--store", choices=STORES, help="for the benchmarks that take one (default: both)")
    parser.add_argument("--quick", action="store_true", help="small sizes, which show only that each benchmark works")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "bench", help="for JSON and the chart")
    args, comparisons, failed = parser.parse_args(), [], []
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        for store in [None] if name in ONCE else [args.store] if args.store else STORES:
            words = (benchmarks[name].split() if args.quick else []) + (["--store", store] if store else [])
            try:
                if name == "compare":
                    comparisons.append(_compare(store, words, args.out))
                    (args.out / "comparison.svg").write_text(chart.svg(comparisons))
                else:
                    _python(f"bench.{name}", words)
            except subprocess.CalledProcessError as failure:
                failed.append(" ".join(failure.cmd[2:]))
    if failed:
        sys.exit("\n".join(["These failed:", *failed]))


if __name__ == "__main__":
    main()
