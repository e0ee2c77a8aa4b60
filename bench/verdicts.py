"""A figure beside its target, and tables of them."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from bench.compare import report


class Verdict(NamedTuple):
    what: str
    figure: str
    target: str = ""
    holds: bool | None = None


def show(verdicts: Iterable[Verdict], facts: dict[str, str], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps({"conditions": facts, "rows": [each._asdict() for each in verdicts]}, indent=2))
    else:
        print(table(verdicts, facts))


def table(verdicts: Iterable[Verdict], facts: dict[str, str]) -> str:
    rows = [(*words, {True: "yes", False: "**no**", None: ""}[holds]) for *words, holds in verdicts]
    return report.markdown(["What", "Measured", "Target", "Holds"], rows, facts)
