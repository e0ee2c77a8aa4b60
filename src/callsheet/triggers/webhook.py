"""What a webhook's message does, once its signature has been checked."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

from callsheet.config import ConfigError
from callsheet.config.triggers import WebhookConfig
from callsheet.errors import Refused
from callsheet.flow.assignable import mismatch
from callsheet.flow.inference import infer
from callsheet.flow.names import check_name
from callsheet.flow.values import Json, JsonObject, digest
from callsheet.operations.entry import Operations
from callsheet.reading.views import View
from callsheet.runtime.starts import start_request
from callsheet.store import schedules as store
from callsheet.triggers.claimed import start_if_claimed
from callsheet.triggers.templates import TriggerTemplate

REMEMBERED_SECONDS = 30 * 86400  # senders give up on a message within days
FORGET_EVERY_SECONDS = 3600
_NAMES = ("body", "message_id")


@dataclass(frozen=True, slots=True)
class Delivery(View):
    outcome: Literal["started", "signalled", "duplicate", "ignored"]
    run: str | None = None


class Webhook:
    """Raises ConfigError if the table is wrong, or its input could never fit the flow."""

    def __init__(self, engine: Operations, config: WebhookConfig) -> None:
        self._engine, self.config = engine, config
        self._user = f"webhook:{config.name}"
        self._value = TriggerTemplate(config.value, f"{config.where}.{'input' if config.flow else 'data'}", _NAMES)
        self._run = TriggerTemplate(config.run, f"{config.where}.run", _NAMES)
        self._when = TriggerTemplate(config.when or True, f"{config.where}.when", _NAMES)
        self._forgot_at = -math.inf
        if flow := engine.publications.current().get(config.flow or ""):
            given, _ = infer(config.value, {name: {} for name in _NAMES})
            if problem := mismatch(given, flow.root.input.schema):
                raise ConfigError(f"{config.where}.input does not fit flow '{flow.name}': {problem}")

    async def deliver(self, id: str, body: Json) -> Delivery:
        """Returns once the effect is stored. A message that is refused is not remembered, so it can be sent again."""
        engine, scope = self._engine, {"body": body, "message_id": check_name(id, "A message id")}
        await self._forget_old_messages()
        earlier = partial(store.run_of_message, webhook=self.config.name, id=id)
        if run := await engine.runtime.transact(earlier, write=False):
            return Delivery("duplicate", run)
        wanted = self._when.fill(scope)
        if not isinstance(wanted, bool):
            raise Refused(f"The `when` of webhook '{self.config.name}' must give true or false.")
        if not wanted:
            return Delivery("ignored")
        run = self._run_id(id, scope)
        claim = partial(store.claim_message_if_new, webhook=self.config.name, id=id, run=run, now=engine.clock())
        if self.config.signal is not None:
            # The run keeps a receipt along with the signal, which covers a crash before the claim.
            receipt = f"{self._user}:{digest(id.encode())}"
            await engine.run(run).signal(self.config.signal, self._value.fill(scope), id=receipt, user=self._user)
            return Delivery("signalled" if await engine.runtime.transact(claim, write=True) else "duplicate", run)
        await engine.publications.refresh()
        flow = engine.publications.named(self.config.flow or "")
        request = start_request(flow, self._value.fill(scope), run, 0, None, self._user, engine.clock())
        if await start_if_claimed(engine.runtime, request, claim):
            return Delivery("started", run)
        await engine.runtime.transact(claim, write=True)  # another message may have started the same run
        return Delivery("duplicate", await engine.runtime.transact(earlier, write=False))

    def _run_id(self, id: str, scope: JsonObject) -> str:
        if self.config.run is None:
            return f"{self.config.name}-{digest(id.encode(), 12)}"
        run = self._run.fill(scope)
        return check_name(str(run) if type(run) is int else run, "A run id")

    async def _forget_old_messages(self) -> None:
        now = self._engine.clock()
        if now - self._forgot_at >= FORGET_EVERY_SECONDS:
            self._forgot_at = now
            await self._engine.runtime.transact(
                partial(store.forget_messages, before=now - REMEMBERED_SECONDS), write=True
            )
