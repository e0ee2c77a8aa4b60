"""The names and paths that callers give."""

from callsheet.errors import Refused
from callsheet.flow.values import NAME_RULE, is_name


def check_name(name: object, subject: str) -> str:
    if not isinstance(name, str) or not is_name(name):
        raise Refused(f"{subject} is {NAME_RULE}, not {name!r:.220}.")
    return name


def check_path(path: str) -> str:
    if not isinstance(path, str) or not path.isprintable():
        raise Refused(f"{path!r:.220} is not a task's path.")
    return path
