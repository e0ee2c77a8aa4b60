"""An output that is given by hand may repeat what an approval has shown, but not change it on its way to a write."""

from __future__ import annotations

from collections.abc import Iterator

from callsheet.core import provenance
from callsheet.core.approvals import choices
from callsheet.core.approvals.changes import all_parts, is_same, part_at
from callsheet.core.approvals.reliance import shown_by
from callsheet.core.provenance import Place, Source
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval, Work
from callsheet.flow.values import Json
from callsheet.states import PASSED


def changed_approval(run: Run, task: Task, output: Json) -> Task | None:
    """One that has ended, and whose shown data `output` would replace. One that asked nobody went by that data too."""
    own, root = provenance.place_of(task), provenance.place_of((task, *task.ancestors())[-1])
    writes = (each for each in provenance.within(root) if isinstance(each.node, Work) and each.node.writes is not False)
    if task.is_work or not any(choices.is_made_from(each, own) for each in writes):
        return None
    shown = list(_shown(run, task, root))
    for part in all_parts(output, ()):
        if not isinstance(given := part_at(output, part), dict) or not given:
            sources = {each for each in provenance.origins([(own, part)]) if each[0] != own}
            related = [(approval, value) for approval, read, value in shown if _meet(sources, read)]
            if related and not any(is_same(given, value) for _, value in related):
                return related[0][0]
    return None


def _shown(run: Run, task: Task, root: Place) -> Iterator[tuple[Task, set[Source], Json]]:
    """Each part of what each approval has shown, with where that came from."""
    known = provenance.known_from(task) | {provenance.place_of(task): [task]}
    for place in (each for each in provenance.within(root) if isinstance(each.node, Approval)):
        for approval in provenance.tasks_at(run, place, known):
            if approval.state in PASSED and (decision := run.output(approval)):
                for part in all_parts(decision["value"], ()):
                    yield approval, provenance.origins(list(shown_by(place, part))), part_at(decision["value"], part)


def _meet(ones: set[Source], others: set[Source]) -> bool:
    return any(
        place == other and provenance.overlap(provenance.keys_of(fields), provenance.keys_of(theirs))
        for place, fields in ones
        for other, theirs in others
    )
