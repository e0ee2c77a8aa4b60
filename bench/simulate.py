"""The seeded simulation at length: python -m bench.simulate [--seeds N] [--first N] [--seed N]"""

import argparse
import logging
import sys
import time
from collections import Counter

from tests.simulation.seeds import SeedFailed, scratch_database, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--seed", type=int, help="replay one seed, and print its actions, flow and events")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # breakers open and close all the time
    counts, failed, began = Counter(), 0, time.perf_counter()
    with scratch_database() as db:
        if options.seed is not None:
            simulate(options.seed, db, verbose=True)
            return 0
        for seed in range(options.first, options.first + options.seeds):
            try:
                counts += simulate(seed, db)
            except SeedFailed as failure:
                failed += 1
                print(failure, flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:>10,}  {name}")
    print(f"{options.seeds - failed:,} of {options.seeds:,} seeds passed in {time.perf_counter() - began:.1f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
