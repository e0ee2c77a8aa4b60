import asyncio
import inspect
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pytest

import callsheet as cs
from tests.cli.conftest import cli  # noqa: F401
from tests.docs import settings
from tests.docs.pages import PAGES, Block, blocks, name_of
from tests.docs.reader import Reader
from tests.docs.shell import Shell


@pytest.fixture
def reader(cli, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("CALLSHEET_DB", raising=False)
    monkeypatch.delitem(sys.modules, "steps", raising=False)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        reader = Reader(Shell(cli), runner)
        reader.give(cs=cs, Any=Any, Path=Path)
        monkeypatch.setitem(sys.modules, reader.module.__name__, reader.module)
        yield reader
    sys.modules.pop("steps", None)


def setting_for(page, request):
    setting = getattr(settings, page.stem.lower().replace(".", "_").replace("-", "_"), None)
    if not inspect.isgeneratorfunction(setting):
        return nullcontext()
    return contextmanager(setting)(*map(request.getfixturevalue, inspect.signature(setting).parameters))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
def test_every_block_runs(page, reader, request):
    with setting_for(page, request):
        for block in blocks(page):
            reader.follow(block)


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("", "anything", "Nothing runs"),
        ("json", "{}", "Nothing runs"),
        ("sh", "frobnicate now", "Nothing runs"),
        ("sh", "callsheet ls --no-such-option", "no-such-option"),
        ("sh", "pip install 'callsheet[server]'", "block at"),
        ("python", "cs.no_such_name", "no_such_name"),
        ("yaml", "a: {call: no_such_step}", "no_such_step"),
        ("toml", "no_such_key = 1", "no_such_key"),
    ],
)
def test_a_wrong_or_unknown_block_fails(reader, language, text, complaint):
    with pytest.raises(Exception, match=complaint):
        reader.follow(Block(language, text, "here"))
