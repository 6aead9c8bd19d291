"""Is a certified answer right? The default solver on seeded hard problems, against an oracle.

    python benchmarks/soundness.py [--first 0] [--count 500] [--time-limit 10] [--verbose]

tests/oracles/ has the generator and the oracle. The exit status is 1 if any answer is wrong or any
exception is raw.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles.hard_problems import generate
from oracles.verdicts import VERDICTS, judge

UNREMARKABLE = ("right", "rightly infeasible", "undecided")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--time-limit", type=float, default=10, help="seconds for each solve")
    parser.add_argument("--verbose", action="store_true", help="describe each problem on stderr")
    options = parser.parse_args()
    seeds = {verdict: [] for verdict in VERDICTS}
    for seed in range(options.first, options.first + options.count):
        problem = generate(seed)
        verdict, cause = judge(problem, options.time_limit)
        seeds[verdict].append(seed)
        if options.verbose:
            print(f"{seed} | {verdict} | {problem} | {cause}", file=sys.stderr)
    print("| Outcome | Meaning | Problems | Seeds |\n|---|---|---|---|")
    for verdict, found in seeds.items():
        shown = "" if verdict in UNREMARKABLE else ", ".join(map(str, found))
        print(f"| {verdict} | {VERDICTS[verdict]} | {len(found)} | {shown} |")
    return int(bool(seeds["wrong"] or seeds["raw exception"]))


if __name__ == "__main__":
    sys.exit(main())
