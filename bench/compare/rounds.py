"""Runs trials in turns, each in a new process on a new database, so that drift falls on every engine alike."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.compare.stores import Store
from bench.compare.trial import Trial
from bench.compare.workloads import PEERS, WORKLOADS, Settings

ROOT = Path(__file__).resolve().parents[2]
HOPELESS = 1.5  # a peer's setting that is this many times behind its best is not tried again
_ENGINE_VARIABLES = ("CALLSHEET_", "DBOS", "LANGCHAIN_", "LANGGRAPH_", "LANGSMITH_", "OTEL_")


class TrialFailed(Exception):
    pass


@dataclass
class Entry:
    """One engine in one setting. A trial that ran out of time has no sample, and takes the entry out."""

    engine: str
    settings: Settings
    samples: list[float] = field(default_factory=list)
    dropped: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def label(self) -> str:
        return ", ".join(key if value is True else f"{value} {key}" for key, value in self.settings.items())


@dataclass
class Contest:
    workload: str
    n: int
    entries: list[Entry]

    def best(self, engine: str) -> Entry | None:
        standing = [entry for entry in self.entries if entry.engine == engine and entry.samples and not entry.dropped]
        return min(standing, key=lambda entry: entry.median, default=None)


def compete(workload: str, n: int, pythons: Mapping[str, Path], store: Store, repeat: int, timeout: float) -> Contest:
    """`pythons` gives the interpreter of each engine that takes part."""
    entries = [Entry(engine, settings) for engine in pythons for settings in WORKLOADS[workload].settings[engine]]
    contest = Contest(workload, n, entries)
    for number in range(repeat):
        standing = [entry for entry in entries if not entry.dropped]
        for entry in reversed(standing) if number % 2 else standing:
            print(
                f"{workload} {n}, round {number + 1}: {entry.engine} {entry.label}",
                end=" ",
                file=sys.stderr,
                flush=True,
            )
            with store.fresh() as db:
                try:
                    trial = Trial(workload, n, db, entry.settings)
                    entry.samples.append(_run(pythons[entry.engine], entry.engine, trial, timeout))
                except subprocess.TimeoutExpired:
                    entry.dropped = "timed out"
            print(entry.dropped or f"{entry.samples[-1]:.4g}", file=sys.stderr)
        for entry in standing:
            best = contest.best(entry.engine)
            if entry.engine in PEERS and not entry.dropped and best and entry.median > HOPELESS * best.median:
                entry.dropped = "slower"
    return contest


def _run(python: Path, engine: str, trial: Trial, timeout: float) -> float:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_ENGINE_VARIABLES)}
    environment |= {"PYTHONPATH": str(ROOT), "LANGSMITH_TRACING": "false"}
    with tempfile.TemporaryDirectory() as empty:  # where no engine finds a settings file
        done = subprocess.run(
            [python, "-m", f"bench.compare.on_{engine}"],
            input=json.dumps(asdict(trial)),
            capture_output=True,
            text=True,
            cwd=empty,
            env=environment,
            timeout=timeout,
        )
    if done.returncode:
        raise TrialFailed(f"\n{engine} failed on {trial.workload}, with exit code {done.returncode}:\n{done.stderr}")
    return float(done.stdout.splitlines()[-1])
