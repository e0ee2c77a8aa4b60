"""What a decider is told of the calls that have finished."""

from __future__ import annotations

from callsheet.core.teams import partial
from callsheet.core.teams.arguments import arguments
from callsheet.core.teams.fixed import error_for_decider
from callsheet.core.teams.record import Assignment, Record
from callsheet.flow.teams import Gate
from callsheet.flow.values import Json, JsonObject
from callsheet.states import SKIPPED

_MAY_HAVE_HAPPENED = "A person chose to go on without this call. It may have had its effect, so do not repeat it."
_PARTLY_DONE = "This call failed after some of its work had taken effect. Do not call it again, or redo that work."


def reports_of(record: Record, assignments: list[Assignment]) -> dict[str, JsonObject]:
    """Each call's `result` or `error`, by its name."""
    outputs = record.outputs(assignments)
    return {each.name: _report(record, each, output) for each, output in zip(assignments, outputs, strict=True)}


def _report(record: Record, assignment: Assignment, output: Json) -> JsonObject:
    run, report = record.run, {}
    task = run.child(record.task, assignment.key)
    if isinstance(gate := task.node, Gate) and task.state != SKIPPED:
        approval, task = run.children(task, ["approval", "call"])
        if (approved := gate.free(run.output(approval)["value"])) != arguments(record, assignment):
            report["arguments_as_edited_by_approver"] = approved
    if task.state != SKIPPED:
        return report | {"result": output}
    if task.in_doubt:
        return report | {"error": _MAY_HAVE_HAPPENED}
    error = run.read(task.error)
    if error and partial.left_standing(record, assignment):
        return report | {"error": f"{_PARTLY_DONE} {error_for_decider(run, task, error)}"}
    return report | {"error": error_for_decider(run, task, error) if error else "Skipped: its 'when' is false."}
