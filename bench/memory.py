"""Memory's speed with many entries in one namespace: python -m bench.memory --store postgres"""

import argparse
import asyncio
import itertools
import random
import statistics
import tempfile
import time
from contextlib import ExitStack

import callsheet as cs
from tests.support.servers import Postgres

WORDS = [f"w{rank}" for rank in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
BATCH = 5000


def measure(memory, entries, length):
    chance = random.Random(0)

    def text(words):
        return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=words))

    began = time.perf_counter()
    for first in range(0, entries, BATCH):
        memory.put_many({f"k{n}": text(length) for n in range(first, min(first + BATCH, entries))})
    print(f"{entries:,} entries of {length} words, written at {entries / (time.perf_counter() - began):,.0f} a second")
    operations = {
        "get": lambda: memory.get(f"k{chance.randrange(entries)}"),
        "put": lambda: memory.put(f"k{chance.randrange(entries)}", text(length)),
        "search, 3 rare words": lambda: memory.search(" ".join(chance.sample(WORDS[1000:], 3))),
        "search, 8 words as in the entries": lambda: memory.search(text(8)),
        "search, the 8 commonest words": lambda: memory.search(" ".join(WORDS[:8])),
    }
    for name, operation in operations.items():
        times = []
        for _ in range(21):
            began = time.perf_counter()
            operation()
            times.append(1000 * (time.perf_counter() - began))
        print(f"{name}: median {statistics.median(times):.2f} ms, slowest {max(times):.2f} ms")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=("sqlite", "postgres"), default="sqlite")
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--words", type=int, default=10)
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.store == "postgres":
            url = stack.enter_context(Postgres(durable=True)).create_database()
        else:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/memory.db"
        async with cs.Engine(url, worker=False) as engine:
            await asyncio.to_thread(measure, engine.memory("notes"), options.entries, options.words)


if __name__ == "__main__":
    asyncio.run(main())
