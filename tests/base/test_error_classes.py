"""The package's exceptions."""

import pickle

import maxent_shift as ms


def test_errors_survive_pickling_between_processes():
    error = pickle.loads(pickle.dumps(ms.InfeasibleError("no", ["a", "b"], {"a": 0.1})))
    assert (str(error), error.conflict, error.moves) == ("no", ("a", "b"), {"a": 0.1})
