"""Runs in every state, for `callsheet demo --serve`. The runs are real, and these steps play the bank."""

from __future__ import annotations

import asyncio
import logging
import zlib
from typing import TYPE_CHECKING, Any, Literal

from msgspec import structs
from pydantic import BaseModel, Field

import callsheet as cs
from callsheet.config import Config
from callsheet.demo import FLOW_FILE, SAMPLE_TICKET, support
from callsheet.runnable import load

if TYPE_CHECKING:
    from callsheet.engine import Engine
    from callsheet.flow.definition import Definition

log = logging.getLogger("bank")

USER = "demo"

_printer_jams = {"left": 0}


class Claim(BaseModel):
    customer: str = Field(description="The customer's email address.")
    complaint: str
    amount: float = Field(gt=0, description="In pounds.")
    gateway: Literal["works", "times out", "declines"] = Field("works", description="How the payment gateway behaves.")


class Charge(BaseModel):
    merchant: str
    amount: float
    settled: bool


class Offer(BaseModel):
    amount: float
    letter: str


class Payment(BaseModel):
    reference: str


async def _take_time(seconds: float) -> None:
    """Between half and one and a half times `seconds`, the same for a task each time."""
    context = cs.context()
    await asyncio.sleep(seconds * (0.5 + zlib.crc32(context.command.request_id.encode()) / 2**32))


@cs.step(writes=False)
async def find_charges(customer: str, amount: float) -> list[Charge]:
    """The customer's recent charges."""
    if cs.context().attempt == 1 and amount > 100:
        log.warning("The ledger answered 503 for %s", customer)
        raise cs.Transient("The ledger is busy.")
    await _take_time(0.2)
    log.info("Read the recent charges of %s", customer)
    return [Charge(merchant="Corner Books", amount=amount, settled=settled) for settled in (True, False)]


@cs.step(writes=False)
async def look_up(topic: str) -> str:
    """What the bank's records say on a topic."""
    await _take_time(0.1)
    return {"policy": "A duplicate charge is refunded in full.", "history": "No refund in the last year."}[topic]


@cs.step(writes=False)
def plan_checks(results: dict[str, Any]) -> dict[str, Any]:
    """Stands in for a model: it reads the policy, then the history, and then answers."""
    for topic in ("policy", "history"):
        if topic not in results:
            task = {"name": topic, "call": "look_up", "with": {"topic": topic}}
            return {"reason": f"I need the {topic} before I can judge this claim.", "tasks": [task]}
    return {"reason": "Both support the claim.", "done": " ".join(results.values())}


@cs.step(writes=False)
async def write_offer(amount: float, charges: list[Charge], risk: str, feedback: str | None) -> Offer:
    """A letter to the customer. When it is sent back, it gains an apology and a date."""
    await _take_time(0.3)
    found = f"We found that {charges[0].merchant} charged you twice"
    if feedback is None:
        return Offer(amount=amount, letter=f"{found}. We will refund £{amount:.2f}.")
    letter = f"We are sorry for the trouble. {found}. We will refund £{amount:.2f} within two working days."
    return Offer(amount=amount, letter=letter)


@cs.step
async def pay_refund(customer: str, amount: float, gateway: str) -> Payment:
    """Unsafe to repeat. The gateway misbehaves only on the first attempt."""
    await _take_time(0.2)
    log.info("Asked the gateway to pay £%.2f to %s", amount, customer)
    if gateway == "times out" and cs.context().attempt == 1:
        raise cs.Unknown("The gateway took the request and never answered.")
    if gateway == "declines":
        raise cs.Permanent("The gateway declined: the card has been closed.")
    return Payment(reference=f"PAY-{cs.context().request_id[:8].upper()}")


@cs.step(writes=False)
async def total_account(account: str) -> float:
    """One account's balance."""
    await _take_time(0.05)
    if account.endswith("13"):
        raise cs.Permanent(f"Account {account} is frozen.")
    return zlib.crc32(account.encode()) % 500_000 / 100


@cs.step(idempotent=True)
async def print_statements(count: int) -> str:
    """Fails while the showcase is being set up, which trips the print shop's breaker."""
    if _printer_jams["left"]:
        _printer_jams["left"] -= 1
        raise cs.Transient("The print shop answered 503.")
    await _take_time(0.2)
    return f"{count} statements printed"


def flows() -> list[Definition]:
    return [support, load(FLOW_FILE.with_name("refund.yaml")), load(FLOW_FILE.with_name("statements.yaml"))]


def config() -> Config:
    """Only the models come from callsheet.toml, so that the demo starts none of its schedules and sends no notice."""
    printer = {"concurrency": 4, "breaker": {"reset": "manual", "min_calls": 2}}
    monthly = {"flow": "statements", "cron": "0 6 1 * *", "input": {"branch": "Leeds", "accounts": ["LEE-0001"]}}
    own = Config.parse({"resources": {"print-shop": printer}, "schedules": {"month-end": monthly}})
    return structs.replace(own, models=Config.load().models)


async def populate(engine: Engine) -> None:
    """Does nothing if the database has the showcase already."""
    if await engine.runs(flow="statements", limit=1):
        return
    await engine.people.set_user(USER, roles=["operator"])
    for group in ("lead", "manager"):  # who the support flow asks
        await engine.people.set_group(group, [USER])
    await asyncio.gather(_statements(engine), _refunds(engine), _tickets(engine))


async def _refunds(engine: Engine) -> None:
    async def claim(number: int, complaint: str, amount: float, *answers: str, gateway: str = "works") -> None:
        input = {"customer": f"customer{number}@example.com", "complaint": complaint, "amount": amount}
        run = await engine.start("refund", input | {"gateway": gateway}, id=f"refund-{number}")
        await run.wait()
        for answer in answers:
            if answer == "approve":
                await run.approve("review", user=USER)
            elif answer == "send back":
                await run.send_back("review", user=USER, to="offer", comment="Please apologise, and give a date.")
            else:
                await run.cancel(user=USER)
            await run.wait()

    await asyncio.gather(
        claim(1041, "I paid twice for one coffee.", 3.4),
        claim(1042, "My gym took this month's fee twice.", 64, "approve"),
        claim(1043, "Two charges for the same train ticket.", 88.5, "approve", gateway="declines"),
        claim(1044, "Never mind, the shop has refunded me.", 72, "cancel"),
        claim(1045, "The hotel billed my card twice.", 240, "approve", gateway="times out"),
        claim(1046, "A duplicate charge for my groceries.", 18.75),
        claim(1047, "My order of books was charged twice.", 129.99, "send back"),
        claim(1048, "The airline charged me for two bags, not one.", 55),
    )


async def _statements(engine: Engine) -> None:
    def month(branch: str, accounts: int, hold: str = "0s") -> dict[str, Any]:
        numbers = [f"{branch[:3].upper()}-{number:04}" for number in range(1, accounts + 1)]
        return {"branch": branch, "accounts": numbers, "hold": hold}

    await (await engine.start("statements", month("Leeds", 40), id="statements-leeds")).wait()
    await engine.start("statements", month("York", 12, hold="12h"), id="statements-york")
    _printer_jams["left"] = 100
    try:
        held = {f"statements-{branch.lower()}": month(branch, 12) for branch in ("Bath", "Hull")}
        await asyncio.gather(*(run.wait() for run in await engine.start_many("statements", held)))
    finally:
        _printer_jams["left"] = 0


async def _tickets(engine: Engine) -> None:
    question = {**SAMPLE_TICKET, "text": "How do I change the PIN of my card?"}
    runs = await engine.start_many(support, {"ticket-311": question, "ticket-312": SAMPLE_TICKET})
    await asyncio.gather(*(run.wait() for run in runs))
