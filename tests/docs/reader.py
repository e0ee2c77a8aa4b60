"""Does with each code block what a reader would."""

import ast
import inspect
import linecache
import re
import runpy
import tomllib
import types
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent
from typing import Any

import callsheet as cs
from tests.docs.shell import Shell


@dataclass
class Reader:
    """One page's state. A setting may change any field after `runner`."""

    shell: Shell
    runner: Any
    module: types.ModuleType = field(default_factory=lambda: types.ModuleType("the_page"))
    steps: list = field(default_factory=list)  # for fragments of flows, beside the page's own
    earlier_nodes: str = ""  # what such fragments read
    checks: dict = field(default_factory=dict)  # by language, for blocks that mean something only on their page

    def give(self, **names):
        vars(self.module).update(names)

    def follow(self, block):
        known = {"python": self._python, "yaml": self._yaml, "toml": self._toml, **self.checks}
        known |= {"sh": self.shell.script, "console": self.shell.transcript}
        try:
            assert block.language in known, f"Nothing runs a '{block.language}' block on this page."
            known[block.language](block.text)
        except Exception as error:
            error.add_note(f"In the block at {block.where}")
            raise

    def _python(self, text):
        if file := _saved(text):
            runpy.run_path(file)
            return
        name = f"<block {hash(text)}>"
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        result = eval(compile(text, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(self.module))
        if inspect.iscoroutine(result):
            self.runner.run(result)

    def _yaml(self, text):
        if not (file := _saved(text)):
            file = Path("block.yaml")
            file.write_text(text if re.search("^flow:", text, re.M) else self._completed(text), encoding="utf-8")
        self.give(**{f"_{step.name}": step for step in self.steps})
        cs.load(file)

    def _completed(self, fragment):
        head = f"flow: fragment\nmodules: [{self.module.__name__}]\n"
        if re.search("^nodes:", fragment, re.M):
            return head + fragment
        if fragment.startswith("input:"):
            return f"{head}{fragment}nodes: {{}}"
        return f"{head}nodes:\n{indent(self.earlier_nodes + fragment, '  ')}"

    def _toml(self, text):
        _saved(text)
        cs.Config.parse(tomllib.loads(text))


def _saved(text):
    """Writes a block whose first line names its file, and gives that name."""
    if named := re.match(r"# (\w+\.\w+)\n", text):
        Path(named[1]).write_text(text, encoding="utf-8")
    return named and named[1]
