from datetime import datetime

from tests.support.flows import flow

REPORT = flow("${input.at}", name="report", top={"input": {"at": "str"}}, noted={"set": "${input.at}"})


def at(text):
    return datetime.fromisoformat(text).timestamp()


class Clock:
    """Stands still until it is set."""

    def __init__(self, text):
        self.set(text)

    def set(self, text):
        self.now = at(text)

    def __call__(self):
        return self.now


def schedule(cron="0 9 * * *", **keys):
    return {"schedules": {"daily": {"flow": "report", "cron": cron, "input": {"at": "${schedule.time}"}} | keys}}


async def run_ids(engine):
    return sorted(run.id for run in await engine.runs(limit=1000))


async def prune_all(engine):
    def delete(db):
        for table in ("runs", "tasks", "events", "payloads", "receipts"):
            db.query(f"delete from {table}")

    await engine.runtime.transact(delete, write=True)
