"""Stores a graph's values so that they come back equal and of the same class, or not at all.

LangGraph's serializer gives lists for tuples, dicts for the models inside a model, and runs validators again. A graph
that runs alone never reads a checkpoint between two nodes, and so sees none of that.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, _create_msgpack_ext_hook
from langgraph.types import Send
from pydantic import BaseModel

from callsheet.adapters.exact_values import Reader, Unstorable, Writer, find_class
from callsheet.errors import Permanent

_EXACT, _REFUSED = "exact:", "refused"


class ExactSerializer(SerializerProtocol):
    """`inner` has the last word, since it may encrypt, and stores what has no parts, such as a date.

    A value is refused when it is read: by then the work that made it has been recorded, and many are never read.
    """

    def __init__(self, inner: SerializerProtocol | None) -> None:
        self._inner = inner or _DataSerializer()

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if isinstance(obj, BaseException):  # LangGraph's note of a node that failed
            return self._inner.dumps_typed(obj)
        try:
            writer = _Writer(self._inner, takes_secrets=isinstance(self._inner, EncryptedSerializer))
            kind, data = self._inner.dumps_typed(writer.write(obj))
        except Unstorable as error:
            return _REFUSED, _refusal(error.kind, error.key).encode()
        return _EXACT + kind, data

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, stored = data
        if kind == _REFUSED:
            raise Permanent(stored.decode())
        value = self._inner.loads_typed((kind.removeprefix(_EXACT), stored))
        try:
            return _Reader(self._inner).read(value) if kind.startswith(_EXACT) else value
        except Unstorable as error:
            raise Permanent(_refusal(error.kind)) from None

    def to_json(self, value: Any) -> list[str]:
        kind, data = self.dumps_typed(value)
        return [kind, b64encode(data).decode()]

    def from_json(self, stored: list[str]) -> Any:
        return self.loads_typed((stored[0], b64decode(stored[1])))


def _refusal(kind: str, key: str | None = None) -> str:
    return (
        f"The graph's state{f' at {key!r}' if key else ''} holds a {kind}, which cannot be restored. Use a model, "
        "dataclass, enum or named tuple that is defined at the top of a module, or make the key an UntrackedValue."
    )


class _Writer(Writer):
    def write(self, value: Any) -> Any:
        if type(value) is Send:
            return ["send", value.node, self.write(value.arg), self.write(value.timeout)]
        return super().write(value)


class _Reader(Reader):
    def read(self, stored: Any) -> Any:
        match stored:
            case ["send", node, arg, timeout]:
                return Send(node, self.read(arg), timeout=self.read(timeout))
        return super().read(stored)


class _DataSerializer(JsonPlusSerializer):
    """LangGraph's default calls whatever a checkpoint names, and its strict mode turns objects into dicts unasked."""

    def __init__(self) -> None:
        self._refused: list[str] = []
        super().__init__(__unpack_ext_hook__=_create_msgpack_ext_hook(self))  # type: ignore[arg-type]

    def __contains__(self, key: tuple[str, str]) -> bool:
        kind = find_class(":".join(key))
        if kind and (is_dataclass(kind) or issubclass(kind, BaseModel | Enum | tuple)):
            return True
        self._refused.append(".".join(key))
        return False

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        value = super().loads_typed(data)
        if refused := self._refused:
            self._refused = []
            raise Permanent(_refusal(refused[0]))
        return value
