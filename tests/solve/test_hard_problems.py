"""A quick share of benchmarks/soundness.py: no answer is wrong, and what can be solved is."""

import numpy as np
from oracles.hard_problems import generate
from oracles.hard_tables import draw_table
from oracles.verdicts import judge

# The oracle's cost grows with the square of the classes, so the benchmark alone has more of them.
SEEDS = [seed for seed in range(16, 48) if draw_table(np.random.default_rng(seed)).n_classes <= 3]


def test_hard_problems_get_the_oracles_answer():
    failures, undecided = [], 0
    for seed in SEEDS:
        problem = generate(seed)
        verdict, cause = judge(problem)
        fair = ["right", "rightly infeasible", "undecided"]
        if problem.table.kind in ("collinear", "polynomial"):
            fair.append("refused as collinear")
        if verdict not in fair:
            failures.append(f"Seed {seed} is {verdict}: {cause}\n    {problem}")
        undecided += verdict == "undecided"
    assert not failures, "\n".join(failures)
    assert undecided <= len(SEEDS) / 10


def test_a_statement_stands_on_a_first_stage_that_has_settled():
    assert judge(generate(1180))[0] == "right"
