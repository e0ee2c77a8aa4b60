"""The `${...}` in a trigger's table."""

from __future__ import annotations

from collections.abc import Collection

from callsheet.config import ConfigError
from callsheet.errors import Refused, did_you_mean
from callsheet.flow.inference import Findings, infer, typed
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.values import Json, JsonObject
from callsheet.runtime.starts import as_json


class TriggerTemplate:
    """Bad syntax and unknown names are refused at once, rather than when the trigger fires."""

    def __init__(self, written: Json, subject: str, names: Collection[str]) -> None:
        self._key = subject.rpartition(" ")[2]
        try:
            value, found = as_json(written, self._key), Findings()
            infer(value, {name: {} for name in names}, found)
            self._template = Template(typed(value, found.operands.items()))
        except (ExpressionError, Refused) as error:
            raise ConfigError(f"{subject}: {error}") from None
        if unknown := sorted(self._template.names.difference(names)):
            hint = did_you_mean(unknown[0], names) or f" It can use: {', '.join(names)}."
            raise ConfigError(f"{subject} uses the unknown name '{unknown[0]}'.{hint}")

    def fill(self, scope: JsonObject) -> Json:
        try:
            return self._template.evaluate(scope.__getitem__)
        except ExpressionError as error:
            raise Refused(f"{self._key}: {error}") from None
