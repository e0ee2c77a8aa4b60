"""Times Callsheet beside LangGraph and DBOS, checks every result, and prints the medians."""

import json
import sys
from pathlib import Path

from bench.compare import arguments, peers, report
from bench.compare.rounds import TrialFailed, compete
from bench.compare.stores import open_store
from bench.compare.workloads import PEERS, WORKLOADS


def main() -> None:
    parser = arguments.parser("bench", __doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--repeat", type=arguments.positive, default=3, metavar="N", help="rounds (default: 3)")
    parser.add_argument("--n", type=arguments.positive, help="the size, in place of each workload's own")
    parser.add_argument("--only", choices=["callsheet"], help="skip the peers")
    parser.add_argument("--timeout", type=arguments.positive, default=120, help="seconds per trial (default: 120)")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload '{unknown[0]}'; choose from {', '.join(WORKLOADS)}")

    with open_store(args.store, args.url) as store:
        pythons, facts = {"callsheet": Path(sys.executable)}, report.conditions(store)
        if not args.only:
            python = peers.install()
            pythons |= dict.fromkeys(PEERS, python)
            facts |= peers.versions(python)
        facts["Figures"] = f"median of {args.repeat}; lower is better"
        contests = [
            compete(name, n, pythons, store, args.repeat, args.timeout)
            for name in args.workloads or WORKLOADS
            for n in ([args.n] if args.n else WORKLOADS[name].sizes)
        ]
    if args.json:
        print(json.dumps(report.comparison_json(contests, facts), indent=2))
    else:
        print(report.comparison_markdown(contests, not args.only, facts))
    if any(entry.dropped for contest in contests for entry in contest.entries if entry.engine == "callsheet"):
        sys.exit("Callsheet ran out of time. Raise --timeout or lower --n.")


if __name__ == "__main__":
    try:
        main()
    except TrialFailed as failure:
        sys.exit(str(failure))
