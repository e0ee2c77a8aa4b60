"""The command that says what is slow, dear or failing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import command
from callsheet.cli.reading import Flow, Since, moment, note_no_runs
from callsheet.cli.session import Session
from callsheet.cli.terminal import columns, counted, one_line
from callsheet.errors import NotFound, Refused

if TYPE_CHECKING:
    from callsheet.reading.stats import FlowStats, NodeStats
    from callsheet.reading.timeline import ApproverWait, Timeline

MOST_LISTED = 10
_KINDS = {
    "work": "work",
    "queue": "queueing",
    "backoff": "back-off",
    "people": "waiting for people",
    "wait": "timers and signals",
}


@command()
async def stats(
    session: Session,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="One run, with its critical path.")] = None,
    flow: Flow = None,
    since: Since = None,
    sample: Annotated[
        int | None, typer.Option(min=1, max=2**31, metavar="N", help="Runs of each flow to read. Default: up to 1,000.")
    ] = None,
) -> None:
    """Show success, retries, speed and cost by flow and node, or where one run's time went."""
    from callsheet.operations.overview import Overview

    if run is not None:
        if (flow, since, sample) != (None, None, None):
            raise Refused("--flow, --since and --sample choose among runs, so they do not go with RUN.")
        async with session.run(run) as handle:
            timeline, totals = await handle.timeline(), await handle.stats()
        document = timeline.to_json() | {key: totals.to_json()[key] for key in ("retries", "usage", "nodes")}
        session.answer(document, [*_timeline_lines(timeline), "", *_table(totals, whole=False)])
        return
    start = moment(since, "--since")
    try:
        async with session.client() as engine:
            found = await engine.stats(flow, since=start, sample=sample)
            cause = "" if found else await Overview(engine).unknown_flow(flow)
    except NotFound as no_database:
        found, cause = [], str(no_database)
    session.answer([each.to_json() for each in found], [line for each in found for line in _flow_lines(each)][:-1])
    if not found:
        note_no_runs(session, cause)


def _flow_lines(flow: FlowStats) -> Iterator[str]:
    states = ", ".join(f"{count:,} {state.lower()}" for state, count in sorted(flow.states.items()))
    yield f"{flow.flow}: {counted(flow.runs, 'run')} ({states})"
    if flow.sampled < flow.runs:
        yield f"Nodes, times and totals are of the newest {counted(flow.sampled, 'run')}. --sample reads more."
    yield from _table(flow, whole=True)
    yield ""


def _table(flow: FlowStats, *, whole: bool) -> list[str]:
    rows = [("NODE", "KIND", "COUNT", "SUCCESS", "RETRIES", "P50", "P99", "TOKENS IN", "TOKENS OUT", "COST")]
    rows += [("(run)", "flow", f"{flow.sampled:,}", *_figures(flow))] * whole
    return columns(rows + [(node.node, node.kind, f"{node.tasks:,}", *_figures(node)) for node in flow.nodes])


def _figures(of: FlowStats | NodeStats) -> tuple[str, str, str, str, str, str, str]:
    from callsheet.cli.tree import duration

    rate, usage = of.success_rate, of.usage
    return (
        "-" if rate is None else "100%" if rate == 1 else f"{min(rate, 0.999):.1%}",
        f"{of.retries:,}",
        "-" if of.p50 is None else duration(of.p50),
        "-" if of.p99 is None else duration(of.p99),
        f"{usage.input_tokens:,}" if usage.input_tokens else "-",
        f"{usage.output_tokens:,}" if usage.output_tokens else "-",
        "-" if usage.cost is None else f"{usage.cost:,.4f}",
    )


def _timeline_lines(timeline: Timeline) -> Iterator[str]:
    from callsheet.cli.tree import duration

    so_far = " so far" if timeline.ended is None else ""
    yield f"Run {timeline.id} of {timeline.flow}: {timeline.state}, {duration(timeline.seconds)}{so_far}"
    yield "\nCritical path:"
    spent = ((_KINDS[kind], seconds) for kind, seconds in timeline.split.items() if seconds > 0)
    yield from columns((f"  {name}", duration(seconds), f"{seconds / timeline.seconds:.0%}") for name, seconds in spent)
    parts: dict[tuple[str, str], float] = defaultdict(float)
    for part in timeline.critical_path:
        parts[part.task or "(run)", _KINDS[part.kind]] += part.ended - part.started
    longest = sorted(parts, key=lambda part: -parts[part])[:MOST_LISTED]
    yield "\nIts longest parts:"
    yield from columns((f"  {task}", kind, duration(parts[task, kind])) for task, kind in longest)
    if timeline.approvers:
        yield "\nSlowest approvers:"
        yield from columns(
            (f"  {one_line(wait.user or '(anyone)')}", wait.task, duration(wait.seconds), _remark(wait))
            for wait in timeline.approvers[:MOST_LISTED]
        )


def _remark(wait: ApproverWait) -> str:
    return ", ".join(["has not answered"] * wait.pending + ["on the critical path"] * wait.critical)
