"""The flows of the stored databases. Their runs must go on finishing, so add to these and change none."""

import callsheet as cs
from tests.support.flows import Gate, call, flow, safe, scripted
from tests.support.model_server import calls

USER = {"user": "user:ann"}


def answer(request):
    """A model that looks something up, then pays, then reports."""
    replies = sum(message["role"] == "tool" for message in request.json["messages"])
    return [calls(("look", {"value": 1})), calls(("wire", {"value": 2})), "Paid"][replies]


async def _remember(_):
    await cs.context().memory["user"].aput("language", "中文 please")
    return await cs.context().artifacts.aput(b"id,total\n1,9.50\n", "orders.csv")


async def _recall(table):
    data = await cs.context().artifacts.aread(table)
    return [await cs.context().memory["user"].aget("language"), data.decode()]


class Flows:
    """With `troubled`, steps fail or hang as they did when the database was made. Otherwise they succeed."""

    def __init__(self, *, troubled):
        def first(*script):
            return script if troubled else ()

        self.hang = Gate()
        self.steps = steps = {
            "draft": safe("draft"),
            "pay": scripted("pay", key=lambda value: value, then=lambda order: f"receipt {order}"),
            "check": safe("check", *first(cs.Permanent("declined"))),
            "review": safe("review", *first(cs.Permanent("unreadable"))),
            "send": scripted("send", *first(cs.Unknown("no reply"))),
            "item": safe("item", *first(1, 2, self.hang)),
            "look": safe("look"),
            "wire": scripted("wire", *first(cs.Unknown("no reply"))),
            "remember": safe("remember", then=_remember),
            "recall": safe("recall", then=_recall),
        }
        draft = call(steps["draft"], "text")
        levels = [{"approvers": ["lead"]}, {"approvers": ["ann", "bob"], "need": "all"}]
        nodes = {
            "succeeded": {"a": call(steps["pay"], "order-1")},
            "failed": {"draft": draft, "a": call(steps["check"], "${draft}")},
            "cancelled": {"a": {"wait": "go"}},
            "unstarted": {"a": draft},
            "approval": {"draft": draft, "a": {"approval": {"show": "${draft}", "levels": levels}}},
            "signal": {"a": {"wait": "go"}},
            "timer": {"nap": {"sleep": "1h"}, "a": draft | {"after": ["nap"]}},
            "unknown": {"a": call(steps["send"], "mail")},
            "human": {"a": call(steps["review"], "scan", on_failure="human")},
            "paused": {"go": {"wait": "go"}, "a": call(steps["draft"], "${go}")},
            "map": {"a": {"map": [1, 2, 3, 4], "concurrency": 1, "do": call(steps["item"], "${item}")}},
            "agent": {"a": {"agent": {"instructions": "Pay.", "tools": [steps["look"], steps["wire"]]}}},
            "memory": {
                "table": call(steps["remember"], memory=USER),
                "go": {"wait": "go", "after": ["table"]},
                "a": call(steps["recall"], "${table}", memory=USER, after=["go"]),
            },
        }
        self.by_name = {name: flow("${a}", name=name, **each) for name, each in nodes.items()}
