import numpy as np
import pytest
import shift
import shift_tasks

pytestmark = pytest.mark.filterwarnings("ignore")
TASKS = {task.name: task for task in shift_tasks.TASKS}


def test_scores_by_hand():
    proba = np.array([[0.75, 0.25], [0.25, 0.75], [0.0, 1.0], [0.0, 1.0]])
    expected = {"bits": (2 + np.log2(4 / 3)) / 4, "accuracy": 0.75, "calibration": 0.125}
    assert shift.scores(proba, np.array([0, 0, 1, 1])) == pytest.approx(expected)


def test_a_natural_task_is_read_from_the_folder(tmp_path):
    sites = ["va", "cleveland", "hungary"]
    rows = [f"{sites[i % 3]},{i},{'?' if i == 1 else 0},{'ab'[i % 2]}" for i in range(90)]
    (tmp_path / "heart_disease_4sites.csv").write_text("\n".join(["site,row,chol,disease", *rows]))
    X, y, X_target, _ = shift_tasks.sample(TASKS["heart: va to cleveland"], tmp_path, 0)
    assert list(X) == ["row", "chol"]
    assert (set(X.row % 3), set(X_target.row % 3)) == ({0}, {1})
    assert y.tolist() == (X.row % 2).tolist()
    assert X_target.chol.isna().sum() == 1
    assert shift_tasks.load("adult", tmp_path) is None


def test_the_comparison_runs_without_a_folder(capsys):
    task = TASKS["wdbc, biased"]
    X, _, X_target, _ = shift_tasks.sample(task, None, 0)
    assert X.index.intersection(X_target.index).empty
    results = shift.measure([task], None, [0], shift.methods(peers=False))
    assert results.accuracy.min() > 0.7
    shift.report(results)
    assert "| wdbc, biased |" in capsys.readouterr().out
