"""A LangGraph checkpointer that lives for one turn, and whose contents are the turn's state."""

from __future__ import annotations

import sys
from base64 import b64decode, b64encode
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

import ormsgpack
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, _create_msgpack_ext_hook
from langgraph.runtime import RunControl
from pydantic import BaseModel

from callsheet.errors import Permanent

_FLAT_TABLES = ("blobs", "transcripts")
_NESTED_TABLES = ("writes", "transcript_entries")


class TurnSaver(InMemorySaver):
    """`control` stops the graph at its first checkpoint after a node has run, when nothing else is running."""

    def __init__(self, saved: str | None, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde or _DataSerializer())
        self.control = RunControl()
        self.step = 0
        if saved is not None:
            self._load(saved)

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        if not config["configurable"]["checkpoint_ns"] and metadata["step"] > 0:
            self.step = metadata["step"]
            self.control.request_drain()
        return super().put(config, checkpoint, metadata, new_versions)

    def forget_history(self) -> None:
        """Between super-steps, only the last checkpoint matters, and subgraphs that keep state across their calls."""
        [(thread, spaces)] = self.storage.items()
        latest = max(spaces[""])
        spaces[""] = {latest: spaces[""][latest]}
        versions = self.serde.loads_typed(spaces[""][latest][0])["channel_versions"]
        for space in [space for space in spaces if ":" in space]:  # named after the task that has now finished
            del spaces[space]
        for key in list(self.writes):
            if key[1] not in spaces or (not key[1] and key[2] != latest):
                del self.writes[key]
        for _, space, channel, version in list(self.blobs):
            if space not in spaces or (not space and versions.get(channel) != version):
                del self.blobs[thread, space, channel, version]

    def dump(self) -> str:
        tables: dict[str, Any] = {name: list(getattr(self, name).items()) for name in _FLAT_TABLES}
        for name in _NESTED_TABLES:
            tables[name] = [(key, list(rows.items())) for key, rows in getattr(self, name).items()]
        tables["storage"] = [
            (thread, space, list(rows.items()))
            for thread, spaces in self.storage.items()
            for space, rows in spaces.items()
        ]
        return b64encode(ormsgpack.packb(tables)).decode()

    def _load(self, saved: str) -> None:
        tables = {name: _as_tuples(rows) for name, rows in ormsgpack.unpackb(b64decode(saved)).items()}
        for name in _FLAT_TABLES:
            getattr(self, name).update(tables[name])
        for name in _NESTED_TABLES:
            getattr(self, name).update((key, dict(rows)) for key, rows in tables[name])
        for thread, space, rows in tables["storage"]:
            self.storage[thread][space] = dict(rows)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


class _DataSerializer(JsonPlusSerializer):
    """LangGraph's default calls whatever a checkpoint names, and its strict mode turns objects into dicts unasked."""

    def __init__(self) -> None:
        self._refused: list[str] = []
        super().__init__(__unpack_ext_hook__=_create_msgpack_ext_hook(self))  # type: ignore[arg-type]

    def __contains__(self, key: tuple[str, str]) -> bool:
        kind = getattr(sys.modules.get(key[0]), key[1], None)
        if isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, BaseModel | Enum | tuple)):
            return True
        self._refused.append(".".join(key))
        return False

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        value = super().loads_typed(data)
        if self._refused:
            raise Permanent(
                f"The graph's state holds a {self._refused[0]}, which cannot be restored. "
                "Use a model, dataclass, enum or named tuple that is defined at the top of a module."
            )
        return value
