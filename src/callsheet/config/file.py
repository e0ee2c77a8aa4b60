"""Reads callsheet.toml into tables. Errors never quote a line, which may hold a secret."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Any

from callsheet.config.settings import ConfigError
from callsheet.flow.faults import SAVE_AS_UTF8, bad_line, lookalike_fix

MAX_FILE_BYTES = 2**20


def read_toml(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{file} is over 1 MiB, the limit for a configuration. Is it the right file?")
        text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
        return tomllib.loads(text)
    except OSError as error:
        problem = f"cannot be read: {error.strerror}."
    except UnicodeDecodeError as error:
        problem = f"is not UTF-8 text on line {bad_line(error)}. {SAVE_AS_UTF8}"
    except tomllib.TOMLDecodeError as error:
        problem = f"is not valid TOML: {error}. {_fix(str(error), text)}".rstrip()
    except RecursionError:
        problem = "is nested too deeply."
    except ValueError:
        problem = "has a number with too many digits."
    raise ConfigError(f"{file} {problem}")


def _fix(problem: str, text: str) -> str:
    if not (place := re.search(r"line (\d+), column (\d+)\)$", problem)):
        return ""
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2]) - 1
    here = line[column : column + 1]
    if plain := lookalike_fix(here):
        return plain
    if here == "`":
        return "Remove the lines of backticks that were copied with it."
    if "hex value" in problem or "Unescaped" in problem:
        return "Use single quotes around text that holds a backslash."
    if here.isalpha() and not here.isascii() and "=" not in line[:column]:
        return 'Put quotes around a name that is not ASCII, as in [models."名字"].'
    if re.search(r"=\s*0$", line[:column]) and here.isdigit():
        return "A number cannot have a leading zero."
    if "Invalid value" in problem or "after a statement" in problem:
        return 'Put text in quotes, as in "10s", and write a switch as true or false.'
    return ""
