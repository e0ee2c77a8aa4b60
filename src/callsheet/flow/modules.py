"""Imports a flow file's `modules`, and collects their steps, types and flows."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

from callsheet.errors import Refused, did_you_mean
from callsheet.flow.definition import Definition
from callsheet.flow.faults import Fault, FlowError, Source, Where
from callsheet.flow.steps import Step
from callsheet.flow.values import Json

_PACKAGE = Path(__file__).parent.parent
_lock = RLock()
_by_folder: dict[str, dict[str, ModuleType]] = {}
_added_to_path: set[str] = set()


@dataclass
class Imported:
    steps: dict[str, Step[..., Any]] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)
    flows: dict[str, Definition] = field(default_factory=dict)


def import_modules(written: Json, folder: Path, source: Source) -> Imported:
    found = Imported()
    names = [] if written is None else written if isinstance(written, list) else [written]
    if not names:
        return found
    with _lock, _importing_from(os.path.realpath(folder), {str(name).partition(".")[0] for name in names}):
        for index, name in enumerate(names):
            module = _import(name, folder, source, ("modules", index))
            if module is None:
                source.imports_failed = True
            else:
                _collect(module, found, source, ("modules", index))
    return found


def _import(name: Json, folder: Path, source: Source, where: Where) -> ModuleType | None:
    if not isinstance(name, str) or name.endswith(".py") or not all(name.split(".")) or "/" in name or "\\" in name:
        source.report(where, f"{name!r} is not a module's name. Write steps for steps.py, lib.steps for lib/steps.py.")
        return None
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = did_you_mean(name, (file.stem for file in folder.glob("*.py")))
            hint = hint or f" Put {name.replace('.', '/')}.py beside this file."
            source.report(where, f"there is no module '{name}'.{hint}")
        else:
            source.faults += _blame(error, name, source.file)
        return None


def _blame(error: BaseException, module: str, flow_file: str | None) -> list[Fault]:
    """Places an import's failure on the last line of the user's own code that ran."""
    if isinstance(error, FlowError):
        return error.faults
    cause = f"importing '{module}' failed: {type(error).__name__}: "
    if isinstance(error, SyntaxError) and error.filename:
        return [Fault(error.filename, error.lineno, f"{cause}{error.msg}")]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
    file, line = (frames[-1].filename, frames[-1].lineno) if frames else (flow_file, None)
    return [Fault(file, line, f"{cause}{error}")]


def _is_users(file: str) -> bool:
    installed = file.startswith(("<", os.path.dirname(os.__file__) + os.sep)) or "-packages" in file
    return not installed and not Path(file).is_relative_to(_PACKAGE)


def _collect(module: ModuleType, found: Imported, source: Source, where: Where) -> None:
    for attribute, value in list(vars(module).items()):
        if isinstance(value, Step):
            if found.steps.setdefault(value.name, value) is not value:
                source.report(where, f"two different steps are named '{value.name}'. Rename one: @cs.step(name=...).")
            # Annotations are resolved while this folder's modules are in place. A bad one is reported where it is used.
            with suppress(Refused):
                _ = value.spec
        elif isinstance(value, Definition):
            found.flows[attribute] = value
            found.flows.setdefault(value.name, value)
        elif isinstance(value, type):
            found.models[attribute] = value


@contextmanager
def _importing_from(folder: str, listed: set[str]) -> Iterator[None]:
    """Imports as a script in `folder` would, without seeing or disturbing another folder's modules of the same name."""
    own = _by_folder.setdefault(folder, {})
    others = _added_to_path - {folder}
    present = {name.removesuffix(".py") for name in os.listdir(folder)}
    foreign = {id(module) for other in others for module in _by_folder[other].values()}
    hidden = {
        name: sys.modules.pop(name)
        for name, module in list(sys.modules.items())
        if id(module) in foreign or _is_namesake(name, module, folder, present, listed)
    }
    sys.modules.update({name: module for name, module in own.items() if name not in sys.modules})
    was_on_path = folder in map(os.path.realpath, sys.path)
    removed = [entry for entry in sys.path if entry in others]
    sys.path[:] = [folder, *(entry for entry in sys.path if entry not in others)]
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in present and _home(name, module) == folder:
                own[name] = module
        sys.modules.update(hidden)
        sys.path.remove(folder)
        sys.path += removed
        if not was_on_path:  # for the imports that steps make when they run
            sys.path.append(folder)
            _added_to_path.add(folder)


def _is_namesake(name: str, module: ModuleType, folder: str, present: set[str], listed: set[str]) -> bool:
    """Whether a module from elsewhere would be taken for one in `folder`. A library gives way only to a listed file."""
    top = name.partition(".")[0]
    if top not in present or top in ("callsheet", "__main__") or (home := _home(name, module)) in (folder, None):
        return False
    is_file = os.path.isfile(os.path.join(folder, f"{top}.py"))
    return (top in listed and is_file) or _is_users(f"{home}{os.sep}")


def _home(name: str, module: ModuleType) -> str | None:
    """The entry of `sys.path` under which a module was found."""
    attributes = getattr(module, "__dict__", {})
    place = next(iter(attributes.get("__path__") or ()), attributes.get("__file__"))
    if not isinstance(place, str):
        return None
    for _ in name.split("."):
        place = os.path.dirname(place)
    return os.path.realpath(place)
