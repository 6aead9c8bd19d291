"""No call leaves the process changed, and Ctrl-C reaches the caller from every solver."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import pytest
from helpers import Shifted, raw
from threadpoolctl import threadpool_info

import maxent_shift as ms

INTERRUPTED = """
import os, signal, sys, threading, time
import numpy as np
import maxent_shift as ms

signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 10))
spec = ms.Spec([ms.Match(ms.Linear(), within=ms.Ball(0.01))], weighting=ms.NoShift())
problem = spec.compile(X, X[:, 0] + rng.logistic(size=len(X)) > 0)
for solver in sys.argv[1:]:
    problem.dual.get_problem_data(solver)  # so that the signal finds the solver at work
    threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        for _ in range(3):
            problem.solve(solver=solver, strict=False, max_iter=50)
        time.sleep(2)
    except KeyboardInterrupt:
        print("interrupted", solver)
"""


def test_solves_in_threads_leave_blas_and_warning_filters_alone():
    data = Shifted(n=60)

    def work(index):
        problem = data.compile(ms.Match(raw(), within=ms.Ball(0.02)))
        problem.solve(form="dual" if index % 2 else None)
        ms.RobustClassifier().fit(data.X, data.y, X_target=data.T)

    def state():
        return [pool["num_threads"] for pool in threadpool_info()], list(warnings.filters)

    work(1)
    before = state()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
    assert state() == before


@pytest.mark.skipif(sys.platform == "win32", reason="os.kill sends no Ctrl-C there")
def test_ctrl_c_comes_out_of_every_conic_solver():
    solvers = [name for name in ("CLARABEL", "ECOS", "SCS") if name in cp.installed_solvers()]
    command = [sys.executable, "-c", INTERRUPTED, *solvers]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert all(f"interrupted {solver}" in printed for solver in solvers)
