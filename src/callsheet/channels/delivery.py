"""One attempt at one message: is it still wanted, is there room in its lane, and what came of it."""

from __future__ import annotations

import asyncio
import logging
import random
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlencode

from callsheet.channels.message import Channel, Message, Throttled
from callsheet.channels.text import printable
from callsheet.channels.tickets import LINK, Ticket, callback_purpose
from callsheet.config import Config, hide
from callsheet.core.approvals.records import fingerprint
from callsheet.errors import Permanent, Transient, Unknown
from callsheet.executors.direct_calls import is_of_a_callee
from callsheet.executors.threads import ThreadPool
from callsheet.flow.values import JsonObject
from callsheet.store import people
from callsheet.store.dialect import Dialect
from callsheet.store.notices import Notice, NoticeStore

log = logging.getLogger("callsheet")
T = TypeVar("T")

MOST_ATTEMPTS = 12
FIRST_RETRY = 5.0
LONGEST_RETRY = 3600.0
_WINDOW_MARGIN = 1.1  # a platform counts a message when it arrives, and we when it leaves
_LONGEST_ERROR = 500
_LONGEST_LINK = 800  # leaves room for the text in the smallest message


class Connection:
    """The outbox's own, opened on first use, so that no notice ever holds up a run."""

    def __init__(self, connect: Callable[[], Dialect]) -> None:
        self._connect = connect
        self._db: Dialect | None = None
        self._thread = ThreadPool(1)

    async def use(self, work: Callable[[Dialect], T]) -> T:
        def connected() -> T:
            self._db = self._db or self._connect()
            return work(self._db)

        return await asyncio.get_running_loop().run_in_executor(self._thread, connected)

    async def transact(self, work: Callable[[NoticeStore], T], *, write: bool = True) -> T:
        def within(db: Dialect) -> T:
            with db.transaction(write=write):
                return work(NoticeStore(db))

        return await self.use(within)

    def close(self) -> None:
        self._thread.shutdown()
        if self._db is not None:
            self._db.close()


class Delivery:
    """`open_approval` gives the approval that a notice is about, or None once that round has closed."""

    def __init__(
        self,
        connection: Connection,
        config: Config,
        open_approval: Callable[[Dialect, Notice], JsonObject | None],
        clock: Callable[[], float],
    ) -> None:
        self._connection = connection
        self._config = config
        self._open_approval = open_approval
        self._clock = clock
        self._secret = b""

    async def attempt(self, channel: Channel | Exception, notices: list[Notice]) -> None:
        """`channel` may be the reason why there is none."""
        transact, first = self._connection.transact, notices[0]
        self._secret = self._secret or await transact(lambda store: people.signing_secret(store.db))
        approval, person = await transact(lambda store: self._look_up(store.db, first), write=False)
        asked = approval["approvers"] if approval else []
        if closed := [each for each in notices if asked is not None and each.person not in asked]:
            await transact(lambda store: store.settle_if_claimed(closed, "dropped", None, None))
            notices = [each for each in notices if each not in closed]
        if not notices or approval is None:
            return
        if isinstance(channel, Exception):
            await self._fail(notices, Transient(str(channel)), may_repeat=True)
        elif first.state == "sending" and not channel.may_repeat:
            await self._fail(notices, Unknown("Its worker stopped while sending it."), may_repeat=False)
        elif await transact(lambda store: self._take_turn(store, channel, notices)):
            await self._send(channel, notices, approval, person)

    def _look_up(self, db: Dialect, notice: Notice) -> tuple[JsonObject | None, people.Person | None]:
        return self._open_approval(db, notice), people.person(db, notice.person) if notice.person else None

    def _take_turn(self, store: NoticeStore, channel: Channel, notices: list[Notice]) -> bool:
        now, name, person = self._clock(), notices[0].channel, notices[0].person
        limits = {name: channel.limits}
        if channel.limits_per_person and person:
            limits[f"{name}/{person}"] = channel.limits_per_person
        full = store.take_turn(
            {lane: [(most, seconds * _WINDOW_MARGIN) for most, seconds in each] for lane, each in limits.items()}, now
        )
        if full is not None:
            store.put_off(notices, None if full[0] == name else person, now, full[1])
        return full is None

    async def _send(
        self, channel: Channel, notices: list[Notice], approval: JsonObject, person: people.Person | None
    ) -> None:
        credentials: list[str] = []
        try:
            message = self._compose(channel, notices, approval, person)
            credentials = [message.token, (message.personal_link or "").rpartition("/")[2]]
            await _within(channel, message)
        except Exception as error:
            await self._fail(notices, error, may_repeat=channel.may_repeat, credentials=credentials)
        else:
            await self._connection.transact(lambda store: store.settle_if_claimed(notices, "sent", None, None))

    def _compose(
        self, channel: Channel, notices: list[Notice], approval: JsonObject, person: people.Person | None
    ) -> Message:
        notice, base = notices[0], self._config.public_url
        if len(notices) == 1 and (owner := approval["delegates"].get(notice.person)):
            seen = fingerprint(approval["show"], approval["round"], approval["level"] - 1, owner)
            approval = approval | {"seen": seen, "advises": owner, "editable": []}
        expires = int(self._clock() + channel.link_expires)
        ticket = Ticket(notice.id, expires, approval["level"], person is not None, approval["seen"])
        is_personal = base and channel.personal_links and notice.person is not None
        link = base and f"{base}/console/approval?{urlencode({'run': notice.run, 'task': notice.task})}"
        return Message(
            notice=notice,
            approval=approval,
            people=[each.person for each in notices if each.person],
            addresses=person.addresses if person else {},
            has_content=channel.has_content,
            link=link if len(link or "") <= _LONGEST_LINK else f"{base}/console/inbox",
            personal_link=f"{base}/decide/{ticket.sign(self._secret, LINK)}" if is_personal else None,
            token=ticket.sign(self._secret, callback_purpose(notice.channel)),
        )

    async def _fail(
        self, notices: list[Notice], error: Exception, *, may_repeat: bool, credentials: list[str] | None = None
    ) -> None:
        first, now = notices[0], self._clock()
        text = str(error) if isinstance(error, Permanent | Transient | Unknown) else f"{type(error).__name__}: {error}"
        text = " ".join(printable(self._config.redact(hide(credentials or (), text))).split())[:_LONGEST_ERROR]
        in_doubt = not may_repeat and (not isinstance(error, Permanent | Transient) or is_of_a_callee(error))
        if in_doubt:
            text += " (It may have been sent, and the step is not idempotent.)"
        asked_wait = (error.retry_after if isinstance(error, Transient) else None) or 0.0
        wait = max(asked_wait, min(FIRST_RETRY * 2.0 ** (first.attempts - 1), LONGEST_RETRY) * random.uniform(0.8, 1))
        is_final = in_doubt or isinstance(error, Permanent) or first.attempts >= MOST_ATTEMPTS
        if is_final or first.attempts == 1:
            what = "has failed" if is_final else "will be tried again"
            log.warning(
                "A notice of run %s on '%s' %s: %s See: callsheet notices", first.run, first.channel, what, text
            )

        def record(store: NoticeStore) -> None:
            if isinstance(error, Throttled):
                store.pause(first.channel, now + asked_wait)
            store.settle_if_claimed(
                notices, "failed" if is_final else "pending", None if is_final else now + wait, text
            )

        await self._connection.transact(record)


async def _within(channel: Channel, message: Message) -> None:
    """Not asyncio.timeout, which would wait for a thread that cannot be interrupted."""

    async def send() -> BaseException | None:
        try:
            await channel.send(message)
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # a step's sys.exit() must not end the loop
            return error
        return None

    sending = asyncio.ensure_future(send())
    try:
        done, _ = await asyncio.wait([sending], timeout=channel.timeout)
    finally:
        sending.cancel()
    if not done:
        raise Unknown(f"No answer within {channel.timeout:g} s.")
    if (error := sending.result()) is not None:
        raise error if isinstance(error, Exception) else Unknown(repr(error))
