"""Flow versions that are published to the database, and taken on by every engine that can run them."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from callsheet.errors import Clash, NotFound, Refused, StoreError, did_you_mean
from callsheet.executors.blocking import off_loop
from callsheet.flow.definition import VALIDATED, Definition, StoredDefinition
from callsheet.flow.untyped_specs import outline
from callsheet.operations import drafts
from callsheet.process.background import in_background
from callsheet.reading.views import View
from callsheet.runtime.runtime import Runtime
from callsheet.store import published
from callsheet.store.published import Publication

log = logging.getLogger("callsheet")

FRESH_SECONDS = 1.0
BACKSTOP_SECONDS = 60.0  # a hint can be lost


@dataclass(frozen=True, slots=True)
class Change(View):
    """`previous` is the version that new runs got until now."""

    flow: str
    version: str
    previous: str | None
    diff: str
    published: bool


@dataclass(frozen=True, slots=True)
class PublishedVersion(View):
    version: str
    user: str | None
    created: float


class Publications:
    """A deployed flow is one that the engine was given. A publication replaces it until a deploy changes it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._all: list[Publication] = []
        self._adopted: set[str] = set()
        self._latest: dict[str, Publication] = {}
        self._fresh_until = 0.0
        self._refreshing = asyncio.Lock()
        self._hinted = asyncio.Event()

    def current(self) -> dict[str, Definition]:
        """The version that a new run of each flow gets."""
        flows = self._deployed()
        for name, latest in self._latest.items():
            if name not in flows or flows[name].hash == latest.base:
                flows[name] = self._runtime.catalog.flows[latest.version]
        return flows

    def named(self, name: str) -> Definition:
        flows = self.current()
        if name not in flows:
            raise NotFound(f"This engine has no flow '{name}'.{did_you_mean(name, flows)}")
        return flows[name]

    def history(self, name: str) -> list[PublishedVersion]:
        """Newest first."""
        return [
            PublishedVersion(each.version, each.user, each.created) for each in self._all[::-1] if each.flow == name
        ]

    async def publish(
        self,
        text: str,
        *,
        is_json: bool = False,
        user: str | None = None,
        replaces: str | None = None,
        check_only: bool = False,
    ) -> Change:
        """Checks a flow file's text, and makes it current. With `replaces`, only if that is still the current one."""
        runtime = self._runtime
        while True:
            await self.refresh(force=True)
            deployed, current, number = self._deployed(), self.current(), self._last_number() + 1
            flow = await off_loop(drafts.check_draft, text, is_json, deployed, current, runtime.config)
            old = current.get(flow.name)
            previous = old.hash if old else None
            if replaces not in (None, previous) and flow.hash != previous:
                raise Clash(f"Flow '{flow.name}' is now at version {previous}. Look at the diff again.")
            diff = await off_loop(drafts.diff, old, flow)
            if check_only or flow.hash == previous:
                return Change(flow.name, flow.hash, previous, diff, published=False)
            base = deployed[flow.name].hash if flow.name in deployed else None
            lenders = _lenders(flow, deployed)
            new = Publication(number, flow.name, flow.hash, base, lenders, flow.stored, user, runtime.clock())
            if await runtime.transact(partial(published.add_if_next, new=new), write=True):
                await self.refresh(force=True)
                await runtime.transact(lambda db: db.hint(but=None), write=False)
                return Change(flow.name, flow.hash, previous, diff, published=True)

    async def refresh(self, *, force: bool = False) -> None:
        """Takes on what others have published. Unless forced, it reads at most once a second."""
        if not force and time.monotonic() < self._fresh_until:
            return
        self._fresh_until = time.monotonic() + FRESH_SECONDS
        async with self._refreshing:
            news = await self._runtime.transact(partial(published.after, number=self._last_number()), write=False)
            latest = {each.flow: each for each in news}
            for each in news:
                if VALIDATED not in each.spec and each is latest[each.flow]:
                    latest[each.flow] = await self._upgraded(each)
            for each in news:
                self._all.append(each)
                try:
                    self._adopt(latest[each.flow] if each.number == latest[each.flow].number else each)
                except Refused as refusal:
                    log.info("Version %s of flow '%s' is left to other workers: %s", each.version, each.flow, refusal)

    def and_look(self, on_hint: Callable[[], None]) -> Callable[[], None]:
        """`on_hint`, for any thread, made to look for publications too."""
        loop = asyncio.get_running_loop()

        def both() -> None:
            on_hint()
            if not self._hinted.is_set():
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self._hinted.set)

        return both

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        await self.refresh(force=True)
        async with in_background(self._follow()):
            yield

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(FRESH_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(BACKSTOP_SECONDS):
                    await self._hinted.wait()
            self._hinted.clear()
            try:
                await self.refresh(force=True)
            except StoreError:  # the heartbeat reports an outage
                self._hinted.set()

    async def _upgraded(self, publication: Publication) -> Publication:
        """One from schema 1. The file that it replaced may have a new version by now without having changed."""
        deployed = self._deployed().get(publication.flow)
        if deployed is None or publication.base in (None, deployed.hash):
            return publication
        base, current = await self._runtime.transact(
            lambda db: [published.kept_spec(db, str(version)) for version in (publication.base, deployed.hash)],
            write=False,
        )
        if base is not None and outline(base) == outline(deployed.spec):
            return replace(publication, base=deployed.hash)
        if current is None:
            log.warning(
                "New runs of flow '%s' get the deployed version, and not %s, which was published before the upgrade. "
                "If they should get that one, publish it again.",
                *(publication.flow, publication.version),
            )
        return publication

    def _adopt(self, publication: Publication) -> None:
        runtime, deployed = self._runtime, self._deployed()
        if publication.base is not None and publication.flow not in deployed:
            raise Refused("this engine does not have the flow that it replaces")
        if publication.version not in runtime.catalog.flows:
            steps = {}
            for step, lender in publication.lenders.items():
                if lender not in deployed or step not in deployed[lender].steps:
                    raise Refused(f"it needs the step '{step}' of flow '{lender}'")
                steps[step] = deployed[lender].steps[step]
            flow = StoredDefinition(publication.spec, steps)
            if problems := drafts.unconfigured(flow, runtime.config):
                raise Refused(problems[0])
            self._adopted.add(flow.hash)
            runtime.add(flow)
        self._latest[publication.flow] = publication

    def _deployed(self) -> dict[str, Definition]:
        return {flow.name: flow for flow in self._runtime.catalog.flows.values() if flow.hash not in self._adopted}

    def _last_number(self) -> int:
        return self._all[-1].number if self._all else 0


def _lenders(flow: Definition, deployed: dict[str, Definition]) -> dict[str, str]:
    own_first = sorted(deployed.values(), key=lambda each: each.name != flow.name)
    lenders = {}
    for name in flow.spec["steps"]:
        lender = next((each for each in own_first if each.steps.get(name) is flow.steps[name]), None)
        if lender is None:
            raise Refused(f"Step '{name}' belongs to a flow version that this server no longer has.")
        lenders[name] = lender.name
    return lenders
