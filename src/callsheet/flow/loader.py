"""Loads a flow file, with its modules and sub-flows."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from callsheet.flow.define import define
from callsheet.flow.definition import Definition
from callsheet.flow.documents import SUFFIXES, read_document
from callsheet.flow.faults import FlowError, Malformed
from callsheet.flow.modules import import_modules
from callsheet.flow.steps import Step
from callsheet.flow.values import Json

MAX_FLOW_NESTING = 16
MAX_TOTAL_NESTING = 100


def load_file(path: str | os.PathLike[str], tools: Mapping[str, Step[..., Any]] | None = None) -> Definition:
    """Raises FlowError with every fault in the file and in its sub-flows. `tools` are steps from outside `modules`."""
    return _Loader({} if tools is None else tools).load(Path(path))


@dataclass(slots=True)
class _Depth:
    """How deep a file goes by itself, and how far the sub-flows below it go."""

    levels: int = 0
    levels_below: int = 0
    files_below: int = 0


def _levels(value: Json) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_levels, value.values() if isinstance(value, dict) else value), default=0)


class _Loader:
    def __init__(self, tools: Mapping[str, Step[..., Any]]) -> None:
        self._tools: Any = tools
        self._open: list[Path] = []
        self._done: dict[Path, Definition | FlowError] = {}
        self._depths: dict[Path, _Depth] = {}

    def load(self, path: Path) -> Definition:
        identity = Path(os.path.realpath(path))
        if identity in self._open:
            chain = " -> ".join(each.name for each in [*self._open[self._open.index(identity) :], identity])
            raise Malformed(f"a flow cannot contain itself: {chain}. Use a loop to repeat work.")
        depth = self._depths.setdefault(identity, _Depth())
        self._place(depth)
        if identity not in self._done:
            self._open.append(identity)
            try:
                self._done[identity] = self._define(path, depth)
            except FlowError as error:
                self._done[identity] = error
            finally:
                self._open.pop()
        if isinstance(outcome := self._done[identity], FlowError):
            raise outcome
        self._place(depth)
        return outcome

    def _place(self, depth: _Depth) -> None:
        """Puts a file below the open ones, as far as its depth is known yet."""
        if len(self._open) + depth.files_below > MAX_FLOW_NESTING:
            raise Malformed(f"sub-flows are nested more than {MAX_FLOW_NESTING} deep. Merge some of them.")
        above, levels = [self._depths[each] for each in self._open], depth.levels + depth.levels_below
        if sum(each.levels for each in above) + levels > MAX_TOTAL_NESTING:
            cause = f"together, these flow files are nested more than {MAX_TOTAL_NESTING} levels deep"
            raise Malformed(f"{cause}. Put nodes side by side, ordered with 'after'.")
        for parent in above[-1:]:
            parent.files_below = max(parent.files_below, depth.files_below + 1)
            parent.levels_below = max(parent.levels_below, levels)

    def _define(self, path: Path, depth: _Depth) -> Definition:
        document, source = read_document(path)
        depth.levels = _levels(document)
        found = import_modules(document.get("modules"), path.parent, source)
        flows = _FlowsBeside(self, path.parent, found.flows)
        return define(
            document, steps=ChainMap(found.steps, self._tools), models=found.models, flows=flows, source=source
        )


class _FlowsBeside(Mapping[str, Definition]):
    """The flows in a file's modules, then the files around it, which are loaded only when they are named."""

    def __init__(self, loader: _Loader, folder: Path, imported: Mapping[str, Definition]) -> None:
        self._loader = loader
        self._folder = folder
        self._imported = imported

    def __getitem__(self, name: str) -> Definition:
        if name in self._imported:
            return self._imported[name]
        names = [name] if name.lower().endswith(SUFFIXES) else [name + suffix for suffix in SUFFIXES]
        files = [self._folder / each for each in names if os.path.isfile(self._folder / each)]
        if not files:
            raise KeyError(name)
        if len(files) > 1:
            raise Malformed(f"'{name}' could be {' or '.join(file.name for file in files)}. Add the suffix.")
        return self._loader.load(files[0])

    def __iter__(self) -> Iterator[str]:
        yield from self._imported
        yield from (file.stem for file in self._folder.iterdir() if file.suffix in SUFFIXES)

    def __len__(self) -> int:
        return sum(1 for _ in self)
