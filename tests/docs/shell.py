"""The commands in the manual. Those that install, benchmark or never end are checked and not run."""

import json
import os
import re
import shlex
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import typer

from callsheet.cli import COMMAND_MODULES
from callsheet.cli.app import app
from tests.docs.pages import ROOT, text_of
from tests.install.declared import EXTRAS

ENDLESS = {"serve", "--serve", "worker", "executor", "--follow"}


@cache
def parser():
    """The real command line, with nothing behind its commands."""
    for module in COMMAND_MODULES:
        import_module(f"callsheet.cli.{module}")
    commands = [typer.main.get_command(app)]
    for command in commands:
        command.callback = None
        commands += getattr(command, "commands", {}).values()
    return commands[0]


class Shell:
    def __init__(self, cli):
        self.cli = cli
        self.live = False  # whether the page has all that its `callsheet` commands need
        self.request = None  # sends one of curl's requests, and gives the reply

    def script(self, text):
        for line in text.replace("\\\n", " ").splitlines():
            self._line(line)

    def transcript(self, text):
        before, *commands = re.split(r"^\$ ", text.replace("\\\n", " "), flags=re.M)
        assert not before, "A console block starts with '$ '."
        for line, *shown in map(str.splitlines, commands):
            if (output := self._line(line)) is not None:
                assert not [each for each in shown if each not in output], output

    def _line(self, line):
        """Gives the output, or None if the command was only checked."""
        words = shlex.split(line, comments=True)
        expected = int(status[1]) if (status := re.search(r"# exits (\d+)", line)) else 0
        match words:
            case [] | ["export", _, *_]:
                return None
            case ["callsheet", *rest]:
                parser().main(rest, "callsheet", standalone_mode=False)
                if not self.live or ENDLESS & set(rest):
                    return None
                result = self.cli(*rest)
                assert result.status == expected, result.out + result.err
                return result.out + result.err
            case [setting, "callsheet", *rest] if "=" in setting:
                return _python(["callsheet", *rest], expected, dict([setting.split("=")]))
            case ["pytest", *_] if self.live:
                return _python([*words, "-p", "callsheet"], expected, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
            case ["cat", file]:
                return Path(file).read_text(encoding="utf-8")
            case ["curl", *rest]:
                return self._curl(rest, None)
            case ["jq", "-Rs", "{source: .}", file, "|", "curl", *rest]:
                return self._curl(rest, json.dumps({"source": Path(file).read_text(encoding="utf-8")}))
            case _:
                return _check(words)

    def _curl(self, words, piped):
        url, *options = words
        pairs = list(zip(options[::2], options[1::2], strict=True))
        headers = dict(value.split(": ", 1) for option, value in pairs if option == "-H")
        [(option, body)] = [pair for pair in pairs if pair[0] != "-H"]
        assert option == "--json"
        reply = self.request(url, headers | {"Content-Type": "application/json"}, piped if body == "@-" else body)
        assert reply.is_success, reply.text
        return reply.text


def _python(words, expected, variables):
    done = subprocess.run([sys.executable, "-m", *words], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == expected, done.stdout + done.stderr
    return done.stdout + done.stderr


def _check(words):
    match words:
        case ["make", target, *_]:
            assert f"\n{target}:" in text_of("Makefile")
        case ["pip", "install" | "wheel", *_, source]:
            found = re.fullmatch(r"\.(?:\[(.*)\])?|callsheet\[(.*)\] @ git\+\S+", source)
            assert found and set(re.findall(r"[\w-]+", found[1] or found[2] or "")) <= EXTRAS.keys()
        case ["python", "-m", module, *rest]:
            path = ROOT / module.replace(".", "/")
            source = text_of(path / "__main__.py" if path.is_dir() else path.with_suffix(".py"))
            source += "".join(map(text_of, (ROOT / "bench" / "compare").glob("*.py")))  # their shared options
            assert not [word for word in rest if word.startswith("--") and f'"{word}"' not in source]
        case ["docker", "compose", "-f", file, "exec", service, "callsheet", *rest]:
            assert f"\n  {service}:" in text_of(file)
            parser().main(rest, "callsheet", standalone_mode=False)
        case ["docker", "compose", "-f", file, "up", *_]:
            assert (ROOT / file).is_file()
        case _:
            raise AssertionError(f"Nothing runs or checks this command: {shlex.join(words)}")
