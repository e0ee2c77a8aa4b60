"""Reading, checking and publishing flows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

from msgspec import Meta

from callsheet.executors.blocking import off_loop
from callsheet.flow import picture
from callsheet.flow.definition import Definition, StoredDefinition
from callsheet.flow.export import to_yaml
from callsheet.flow.values import JsonObject
from callsheet.operations.definition import operation
from callsheet.operations.entry import Group
from callsheet.operations.publishing import Change, Publications, PublishedVersion
from callsheet.reading.stats import FlowStats, flow_stats
from callsheet.store import overview

Source = Annotated[str, Meta(description="The text of a flow file.")]
Format = Literal["yaml", "json"]


class FlowSummary(TypedDict):
    name: str
    version: str
    description: str | None
    input: JsonObject
    returns: JsonObject


class FlowDetail(FlowSummary):
    source: str
    published: list[PublishedVersion]


class FlowGraph(TypedDict):
    flow: str
    format: str
    graph: str


@dataclass(frozen=True, slots=True)
class Version:
    hash: str
    created: float | None
    published_by: str | None


class Flows(Group):
    @operation("viewer", "GET /flows", under="flows")
    async def flows(self) -> list[FlowSummary]:
        """The version of each flow that a new run gets, with the JSON Schemas of its input and output."""
        return [_summary(flow) for _, flow in sorted((await self._publications()).current().items())]

    @operation("viewer", "GET /flows/{flow}")
    async def flow(self, flow: str) -> FlowDetail:
        """The current version as YAML, and the versions that were published."""
        publications = await self._publications()
        found, history = publications.named(flow), publications.history(flow)
        return {**_summary(found), "source": await off_loop(to_yaml, found, ()), "published": history}

    @operation("viewer", "GET /flows/{flow}/graph")
    async def graph(self, flow: str, format: Literal["mermaid", "svg"] = "mermaid") -> FlowGraph:
        """The current version as Mermaid or SVG text."""
        root = (await self._publications()).named(flow).root
        # Not in a thread: Graphviz is not safe in two at once.
        return {"flow": flow, "format": format, "graph": (picture.svg if format == "svg" else picture.mermaid)(root)}

    @operation("operator", "POST /flows/check")
    async def check(self, source: Source, format: Format = "yaml") -> Change:
        """Every fault in a flow, or else its diff against the current version. Changes nothing."""
        return await self.operations.publications.publish(source, is_json=format == "json", check_only=True)

    @operation("admin")
    async def publish(self, source: str, format: Format, replaces: str | None, *, user: str | None = None) -> Change:
        publications = self.operations.publications
        return await publications.publish(source, is_json=format == "json", user=user, replaces=replaces)

    @operation("viewer")
    async def stats(self, flow: str | None, since: float) -> dict[str, FlowStats]:
        """Only one flow's have its nodes."""
        read, catalog = self.runtime.read if flow is None else self.runtime.read_at_length, self.runtime.catalog
        found = await read(lambda store: flow_stats(store, catalog, flow, since, None, nodes=flow is not None))
        return {each.flow: each for each in found}

    @operation("viewer")
    async def versions(self, name: str) -> list[Version]:
        """Newest first. One that is loaded but has had no run is not stored yet, and so has no time."""
        used, loaded = await self.runtime.read(lambda store: overview.versions(store.db, name)), self.runtime.catalog
        found = {hash: Version(hash, None, None) for hash, flow in loaded.flows.items() if flow.name == name}
        found |= {hash: Version(hash, created, None) for hash, created in used}
        for each in reversed(self.operations.publications.history(name)):
            found[each.version] = Version(each.version, each.created, each.user)
        return sorted(found.values(), key=lambda each: -(each.created or float("inf")))

    @operation("viewer")
    async def definition(self, version: str) -> Definition:
        loaded = self.runtime.catalog.flows.get(version)
        return loaded or StoredDefinition(await self.runtime.read(lambda store: store.spec(version)))

    async def _publications(self) -> Publications:
        await self.operations.publications.refresh()
        return self.operations.publications


def _summary(flow: Definition) -> FlowSummary:
    return {
        "name": flow.name,
        "version": flow.hash,
        "description": flow.spec.get("description"),
        "input": flow.root.input.schema,
        "returns": flow.spec["returns"],
    }
