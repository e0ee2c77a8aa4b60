"""Whose word a `Permanent` or a `Transient` is.

One that leaves a step of Callsheet's own, such as an adapted agent, says that nothing happened in that step. Code that
has called the step directly may have done anything before, and has said nothing. The traceback shows if there is any.
"""

from __future__ import annotations

import sys

_OWN_STEPS = ("callsheet.adapters.adapted:_all_turns", "callsheet.adapters.mcp_tools:_call_in", "callsheet.memory:")
_NO_CALLERS = {"callsheet", *sys.stdlib_module_names}
_VOUCHED = "_callsheet_vouched_at"


def is_of_a_callee(error: BaseException) -> bool:
    has_caller, step = False, error.__traceback__
    while step is not None and step is not vars(error).get(_VOUCHED):
        module = str(step.tb_frame.f_globals.get("__name__"))
        if has_caller and f"{module}:{step.tb_frame.f_code.co_name}".startswith(_OWN_STEPS):
            return True
        has_caller |= module.partition(".")[0] not in _NO_CALLERS
        step = step.tb_next
    return False


def vouch_for(error: BaseException) -> None:
    """None of the code that the error has passed through so far has had an effect."""
    vars(error)[_VOUCHED] = error.__traceback__
