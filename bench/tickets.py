"""Runs the demo flow over a file of tickets, kills it on the way, and checks that none is lost or sent twice.

    python -m bench.tickets TICKETS.jsonl [--kills 8] [--seed 0]

Each line has `text` and `customer`. The file should be long enough to take a few seconds.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

CALLSHEET = [sys.executable, "-m", "callsheet"]
FEWEST_KILLS = 5


class Desk:
    """A scratch folder with its own database and outbox."""

    def __init__(self, folder, tickets):
        self.outbox = folder / "outbox.jsonl"
        self.outbox.touch()
        self.words = ["run", "callsheet.demo:support", "--inputs", str(tickets), "--json"]
        environment = {
            **os.environ,
            "CALLSHEET_OUTBOX": str(self.outbox),
            "CALLSHEET_DB": f"sqlite:///{folder}/runs.db",
        }
        self.options = {"cwd": folder, "env": environment, "text": True}

    def ask(self, *words):
        done = subprocess.run([*CALLSHEET, *words], capture_output=True, **self.options)
        if done.returncode not in (0, 1, 3) or not done.stdout:
            sys.exit(done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def kill_after(self, replies, delay):
        """Kills a process `delay` seconds after it has sent that many replies. Gives the runs that it left running."""
        with (
            self.outbox.open("rb") as outbox,
            subprocess.Popen(
                [*CALLSHEET, *self.words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **self.options
            ) as process,
        ):
            outbox.seek(0, os.SEEK_END)
            while replies > 0 and process.poll() is None:
                replies -= outbox.read().count(b"\n")
                time.sleep(0.001)
            time.sleep(delay)
            process.kill()
        if process.returncode != -signal.SIGKILL:
            return 0
        return len(self.ask("ls", "--json", "--state", "RUNNING", "--limit", str(10**9))[0])

    def sent(self):
        return [json.loads(line) for line in self.outbox.read_text().splitlines()]


def verdict(ticket, run, replies):
    """A verdict in capitals is a fault."""
    if run is None or run["input"] != ticket:
        return "LOST"
    if len(replies) > 1:
        return "SENT TWICE"
    if replies and replies[0]["to"] != ticket["customer"]:
        return "SENT TO THE WRONG CUSTOMER"
    waits = [(wait["task"], wait["reason"]) for wait in run["waiting"]]
    if run["state"] == "SUCCEEDED":
        return "sent once" if replies and replies[0]["body"] == run["output"]["body"] else "LOST"
    if waits == [("review", "approval")]:
        return "SENT WITHOUT APPROVAL" if replies else "waiting for approval"
    if waits == [("send", "unknown")]:
        return f"blocked as unknown, and {'in' if replies else 'not in'} the outbox"
    return f"{run['state']} {waits}".upper()


def judge(tickets, runs, sent, stored):
    by_line, replies = {run["line"]: run for run in runs}, {}
    for reply in sent:
        replies.setdefault(reply["run"], []).append(reply)
    verdicts = Counter()
    for number, ticket in tickets.items():
        run = by_line.get(number)
        verdicts[verdict(ticket, run, replies.pop(run["id"], []) if run else [])] += 1
    verdicts["SENT FOR NO TICKET"] = len(replies)
    verdicts["RUNS FOR NO TICKET, OR SHARED"] = abs(len(stored) - len(tickets))
    return +verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tickets", type=Path)
    parser.add_argument("--kills", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    lines = options.tickets.read_bytes().splitlines()
    tickets = {number: json.loads(line) for number, line in enumerate(lines, 1) if line.strip()}
    chance, began, kills = random.Random(options.seed), time.monotonic(), 0
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder), options.tickets.resolve())
        # Many tickets wait for approval and are never sent, so the kills are spread over the first half.
        share = max(1, len(tickets) // (2 * options.kills))
        while kills < options.kills and (left := desk.kill_after(chance.randint(1, share), chance.uniform(0, 0.02))):
            kills += 1
            print(f"kill {kills}: {len(desk.sent()):,} replies sent, {left:,} runs left running", flush=True)
        runs = desk.ask(*desk.words)
        verdicts = judge(tickets, runs, desk.sent(), desk.ask("ls", "--json", "--limit", str(10**9))[0])
    print(f"{len(tickets):,} tickets, {kills} kills with work in flight, {time.monotonic() - began:.1f} s")
    for name, number in verdicts.most_common():
        print(f"{number:>8,}  {name}")
    if any(name.isupper() for name in verdicts):
        sys.exit("The verdicts in capitals are faults.")
    if kills < FEWEST_KILLS:
        sys.exit(f"Only {kills} kills landed, and the check needs {FEWEST_KILLS}. Give it more tickets.")


if __name__ == "__main__":
    main()
