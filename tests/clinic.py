"""One small clinic, and problems that add experts' statements to the usual spec."""

import pandas as pd
from helpers import patients, usual_spec

import maxent_shift as ms

(X, y), (T, _) = patients(250, 0), patients(200, 1, older=7)
SICK, BANDS = ms.Label("sick"), ms.Bins("age", [None, 45, 55, 65, None])


def problem_with(*statements, within=None):
    spec = usual_spec(*statements, statements="joint")
    spec.set_params(source__within=within or ms.Ridge(0.01))
    return spec.compile(X, y, X_target=T)


def risk(solution, rows=T):
    return pd.Series(solution.predict_proba(rows)[:, 0])
