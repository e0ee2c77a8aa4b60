"""Times the import, `callsheet ls` and `stats`, the checker, `run --inputs` and approvals."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import callsheet as cs
from bench.compare import arguments, report
from bench.compare.stores import Store, open_store
from bench.compare.trial import check
from bench.verdicts import Verdict, show
from bench.work import in_new_process, warm_engine

REPEAT = 5
NODES = 1_000
SMALL_FLOW = 10
SMALL_BATCH = 10
STEPS = """import callsheet as cs

@cs.step(idempotent=True)
def add(v: int) -> int:
    return v + 1
"""


@cs.flow
def reviewed(v: int) -> int:
    return cs.approval(v, approvers=["lead"]).value


async def ask(engine: cs.Engine, number: int) -> cs.RunHandle:
    run = await engine.start(reviewed, {"v": number})
    check(await run.wait(), "BLOCKED")
    return run


async def approve(run: cs.RunHandle, number: int) -> None:
    await run.approve("review", user="lead")
    check(await run.result(), number)


async def _approvals(db: str, count: int, together: int) -> float:
    async with warm_engine(db) as engine:
        pending = enumerate(await asyncio.gather(*(ask(engine, number) for number in range(count))))

        async def approver() -> None:
            for number, run in pending:
                await approve(run, number)

        began = time.perf_counter()
        await asyncio.gather(*(approver() for _ in range(together)))
        return count / (time.perf_counter() - began)


def _python(folder: Path, *words: str) -> tuple[float, str]:
    """The seconds from launch to exit, and the output. Bytecode is cached, as it is for an installed package."""
    unwanted = ("CALLSHEET_", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    environment |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"`python {' '.join(words)}` failed:\n{done.stdout[-2000:]}{done.stderr}")
    return time.perf_counter() - began, done.stdout


def _under(limit: float | None, what: str, folder: Path, *words: str, prints: str) -> Verdict:
    _, *trials = (_python(folder, *words) for _ in range(1 + REPEAT))  # the first one fills the cache
    for _, output in trials:
        check(prints if prints in output else output, prints)
    seconds = statistics.median(seconds for seconds, _ in trials)
    return Verdict(what, f"{seconds:.3f} s", *((f"under {limit} s", seconds < limit) if limit else ()))


def _write_flow(folder: Path, nodes: int) -> str:
    sources = ["input.v", *(f"n{number}" for number in range(nodes))]
    lines = ["flow: adding", "modules: [steps]", "input:\n  v: int", f"output: ${{{sources[-1]}}}", "nodes:"]
    lines += [f"  n{number}:\n    call: add\n    with:\n      v: ${{{sources[number]}}}" for number in range(nodes)]
    (folder / "steps.py").write_text(STEPS)
    (folder / f"{nodes}.yaml").write_text("\n".join(lines))
    return f"{nodes}.yaml"


def _batch(folder: Path, db: str, lines: int) -> Verdict:
    (folder / "inputs.jsonl").write_text("".join(f'{{"v": {number}}}\n' for number in range(lines)))
    words = ["run", _write_flow(folder, 3), "--inputs", "inputs.jsonl", "--json", "--db", db]
    seconds, output = _python(folder, "-m", "callsheet", *words)
    check([json.loads(line)["output"] for line in output.splitlines()], list(range(3, lines + 3)))
    return Verdict(f"`run --inputs`, {lines:,} runs of 3 steps", f"{seconds:.2f} s: {lines / seconds:,.0f} a second")


def _commands(store: Store, folder: Path, lines: int) -> Iterator[Verdict]:
    yield _under(0.25, "`import callsheet`", folder, "-c", "import callsheet; print('done')", prints="done")
    for nodes, limit in (SMALL_FLOW, None), (NODES, 1):
        checking = ("-m", "callsheet", "check", _write_flow(folder, nodes), "--json")
        yield _under(limit, f"`callsheet check`, {nodes:,} nodes in YAML", folder, *checking, prints="true")
    with store.fresh() as db:
        _batch(folder, db, 1)  # fills the cache
    for size in (SMALL_BATCH, lines):
        with store.fresh() as db:
            yield _batch(folder, db, size)
            listing = ("-m", "callsheet", "ls", "--db", db)
            yield _under(0.4, f"`callsheet ls`, {size:,} runs stored", folder, *listing, prints="adding")
            counting = ("-m", "callsheet", "stats", "--db", db)
            yield _under(None, f"`callsheet stats`, {size:,} runs stored", folder, *counting, prints="adding")


def main() -> None:
    parser = arguments.parser("bench.interfaces", __doc__)
    parser.add_argument("--lines", type=arguments.positive, default=20_000, help="in the large batch (default: 20,000)")
    parser.add_argument("--approvals", type=arguments.positive, default=2_000, help="default: 2,000")
    args = parser.parse_args()
    with open_store(args.store, args.url) as store, tempfile.TemporaryDirectory() as folder:
        facts = report.conditions(store) | {"Commands": f"from launch to exit; median of {REPEAT}, but `run` once"}
        verdicts = list(_commands(store, Path(folder), args.lines))
        for together in (1, 64):
            with store.fresh() as db:
                rate = in_new_process(_approvals, db, args.approvals, together)
            verdicts.append(Verdict(f"Approvals to the run's result, {together} at a time", f"{rate:,.0f} a second"))
    show(verdicts, facts, args.json)


if __name__ == "__main__":
    main()
