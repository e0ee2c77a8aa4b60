"""A LangGraph checkpointer that lives for one turn, and whose contents are the turn's state."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any, Self

import ormsgpack
from langgraph._internal._constants import TASKS
from langgraph._internal._typing import MISSING
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

from callsheet.adapters.graph_values import ExactSerializer

_ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id")
_FLAT_TABLES = ("blobs", "transcripts")
_NESTED_TABLES = ("writes", "transcript_entries")


class TurnSaver(InMemorySaver):
    """`on_step` is called at each checkpoint of the outermost graph that follows a node, when nothing is running."""

    def __init__(self, saved: str | None, serde: ExactSerializer, on_step: Callable[[Any], None]) -> None:
        super().__init__(serde=serde)
        self.channels: dict[str, Any] = {}  # of the outermost graph, but for those that are kept as a history
        self.keeps_first_sends = False  # whether the Sends of an entry edge count as a step too
        self._on_step = on_step
        self._values: dict[str, tuple[str, bytes]] = {}  # of those channels, under the last checkpoint's id
        if saved is not None:
            self._load(saved)

    def follow(self, channels: Any) -> None:
        histories = (DeltaChannel, TranscriptChannel)
        self.channels = {key: channel for key, channel in channels.items() if not isinstance(channel, histories)}

    def with_allowlist(self, extra_allowlist: Any) -> Self:
        return self

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        """Stores all values, as one: a node may change in place a value that it does not return, or that keys share."""
        # LangGraph would store the rest of the configuration too, which may hold a key.
        config = {"configurable": {key: value for key, value in config["configurable"].items() if key in _ADDRESS}}
        if config["configurable"]["checkpoint_ns"] or metadata["step"] < 0:
            return super().put(config, checkpoint, metadata, new_versions)
        given = checkpoint["channel_values"]
        values = {key: given.get(key, channel.checkpoint()) for key, channel in self.channels.items()}
        values = {key: value for key, value in values.items() if value is not MISSING}
        self._values = {checkpoint["id"]: self.serde.dumps_typed(values)}
        if metadata["step"] > 0 or (self.keeps_first_sends and given.get(TASKS)):
            self._on_step(given)
        histories = {key: value for key, value in given.items() if key not in values}
        return super().put(config, checkpoint | {"channel_values": histories}, metadata, new_versions)

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        found = super().get_tuple(config)
        if found and (values := self._values.get(found.checkpoint["id"])):
            found.checkpoint["channel_values"].update(self.serde.loads_typed(values))
        return found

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
        tables["values"] = list(self._values.items())
        return b64encode(ormsgpack.packb(tables)).decode()

    def _load(self, saved: str) -> None:
        tables = {name: _as_tuples(rows) for name, rows in ormsgpack.unpackb(b64decode(saved)).items()}
        for name in _FLAT_TABLES:
            getattr(self, name).update(tables[name])
        for name in _NESTED_TABLES:
            getattr(self, name).update((key, dict(rows)) for key, rows in tables[name])
        for thread, space, rows in tables["storage"]:
            self.storage[thread][space] = dict(rows)
        self._values = dict(tables.get("values", ()))


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
