"""A file in the working directory stands in for the mail service."""

import json

import callsheet as cs


@cs.step  # unsafe to repeat, so a send whose outcome is in doubt waits for a person
def send_report(to: str, report: str) -> None:
    with open("outbox.jsonl", "a", encoding="utf-8") as outbox:
        outbox.write(json.dumps({"to": to, "report": report}) + "\n")
