"""Every solver and form on a seeded grid of programs, against answers found without the package.

python benchmarks/solver_grid.py [--seeds 3] [--solvers CLARABEL ECOS ...]
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles.grid import SETS, Case

SOLVERS = ["NEWTON", "CLARABEL", "ECOS", "SCS", "GRADIENT"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=SOLVERS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    grid = product(SETS, (2, 5), (1, 1e2, 1e4, 1e6, 1e8), range(arguments.seeds))
    cases = [Case(*point) for point in grid]
    print(f"{len(cases)} programs\n")
    print(
        "| Solver | Form | Certified as solved | After polishing | Refused "
        "| Worst certified error | Median seconds |"
    )
    print("|---" * 7 + "|")
    for solver in arguments.solvers:
        for form in ("dual",) if solver in ("NEWTON", "GRADIENT") else ("primal", "dual"):
            plain, polished, errors, times = 0, 0, [0.0], []
            for case in cases:
                start = time.perf_counter()
                solution = case.problem().solve(form=form, solver=solver, strict=False)
                times.append(time.perf_counter() - start)
                if solution.certificate.certified:
                    plain, polished = plain + (not solution.polished), polished + solution.polished
                    errors.append(
                        np.abs(solution.predict_proba(case.data[0]) - case.reference).max()
                    )
            refused = len(cases) - plain - polished
            print(
                f"| {solver} | {form} | {plain} | {polished} | {refused} | {max(errors):.0e} | "
                f"{np.median(times):.2g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
