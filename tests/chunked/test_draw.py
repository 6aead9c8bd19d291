"""The calls that need rows in memory take a draw of Dask's, which must stand for them all."""

import re

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms
from maxent_shift._dask.draw import drawn

N, SIZE = 20_000, 1000
COLUMNS = ["age", "town"]


@pytest.fixture(autouse=True)
def _small_draws(monkeypatch):
    monkeypatch.setattr("maxent_shift._dask.draw.MOST_ROWS", SIZE)
    monkeypatch.setattr("maxent_shift._dask.draw._MOST_OF_A_KIND", 100)
    with dask.config.set(scheduler="synchronous"):
        yield


def people(shift, seed):
    """The last 40 live in a hamlet, and the first 5 have a rare illness."""
    rng = np.random.default_rng(seed)
    age, town = rng.normal(shift, 1, N), np.where(np.arange(N) < N - 40, "city", "hamlet")
    frame = pd.DataFrame({"age": age, "town": town, "income": 3 * age + rng.normal(size=N)})
    frame["sick"] = np.where(rng.random(N) < expit(2 * age), "yes", "no")
    frame["illness"] = frame["sick"].mask(frame.index < 5, "rare")
    return frame.assign(survey=np.exp(age), home=np.arange(N) // 4)


SOURCE, TARGET = people(0.0, 0), people(0.4, 1)


def lazy(frame, parts=3):
    return dd.from_pandas(frame, npartitions=parts)


def estimate(source, target, y="income", call=ms.estimate_mean, **options):
    return call(source[COLUMNS], source[y], X_target=target[COLUMNS], **options)


def test_few_rows_are_all_taken():
    def found(source, target):
        design = {"design_weight": source["survey"], "clusters": source["home"]}
        return estimate(source, target, target_weight=target["survey"], **design)

    source, target = SOURCE[:600], TARGET[:500]
    assert str(found(lazy(source), lazy(target))) == str(found(source, target))


def test_an_interval_is_that_of_the_draw_and_says_so():
    source = lazy(SOURCE)
    options = {"X_target": None, "weighting": ms.NoShift()}
    found = ms.estimate_mean(source[COLUMNS], source["income"], **options)
    said = re.search(r"draw of ([\d,]+) of the 20,000 rows of X on Dask", str(found))
    size = int(said[1].replace(",", ""))
    assert size == pytest.approx(SIZE, rel=0.1)
    assert found.standard_error == pytest.approx(np.sqrt(10 / size), rel=0.1)
    assert found.lower < SOURCE["income"].mean() < found.upper


def test_the_seed_decides_the_draw_and_the_partitions_do_not():
    def found(parts, seed):
        options = {"label": "yes", "random_state": seed}
        return estimate(lazy(SOURCE, parts), lazy(TARGET, parts), "sick", **options)

    first = found(1, 0)
    assert first.value == pytest.approx(found(7, 0).value, abs=1e-9)
    assert first.value != found(1, 1).value
    assert first.lower < (TARGET["sick"] == "yes").mean() < first.upper


def test_rare_kinds_are_kept_and_the_weights_undo_that():
    source = lazy(SOURCE.assign(count=SOURCE.index % 3))
    given = {"X": source[["age", "home"]], "y": source["illness"], "X_target": None}
    given |= {"sample_weight": source["count"], "design_weight": source["survey"]}
    draw = drawn(given | {"strata": source["town"], "groups": source["home"]}, 0)
    found, rows = draw.arguments, SOURCE.iloc[draw.positions["X"]]
    assert found["X"].equals(rows[["age", "home"]])
    for name, column in {"y": "illness", "strata": "town", "groups": "home"}.items():
        assert found[name].tolist() == rows[column].tolist()
    assert (rows.index % 3).all()  # none of weight 0
    weights = SOURCE["survey"] * (SOURCE.index % 3)
    for column in ("illness", "town"):
        totals = pd.Series(found["design_weight"], rows.index).groupby(rows[column]).sum()
        np.testing.assert_allclose(totals, weights.groupby(SOURCE[column]).sum(), rtol=0.15)
    assert found["sample_weight"] is None


@pytest.mark.parametrize("source", [SOURCE[::-9], lazy(SOURCE)], ids=["target", "both"])
@pytest.mark.filterwarnings("ignore:.*Overlap is too poor")
def test_a_rare_group_keeps_all_its_rows(source):
    found = estimate(source, lazy(TARGET), by="town")
    assert found.names == ("town=city", "town=hamlet")
    hamlet = source[source["town"] == "hamlet"]["income"].mean()
    assert found.unweighted[1] == pytest.approx(dask.compute(hamlet)[0])
    truth = TARGET.groupby("town")["income"].mean()
    assert ((found.lower < truth) & (truth < found.upper)).all()


def test_a_rare_label_is_not_overstated():
    found = estimate(lazy(SOURCE), lazy(TARGET), "illness", label="rare")
    assert found.unweighted == pytest.approx(5 / N, rel=0.1)
    assert found.lower < 5 / N < found.upper < 0.01


def test_a_quantile_under_survey_weights():
    source = lazy(SOURCE)
    options = {"X_target": None, "weighting": ms.NoShift(), "design_weight": source["survey"]}
    found = ms.estimate_quantile(source[COLUMNS], source["income"], 0.5, **options)
    assert found.lower < 3 < found.upper  # weights of exp(age) move a normal age's mean to 1
    assert abs(found.unweighted) < 0.6


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_arrays_with_empty_chunks_and_labels_in_memory(form):
    X = np.c_[np.arange(N), np.ones(N)]
    rows = da.from_array(X, chunks=((0, 5000, 0, N - 5000), 2)).map_blocks(form)
    found = drawn({"X": rows, "y": list(range(N)), "X_target": None}, 0).arguments
    assert sp.csr_array(found["X"]).toarray()[:, 0].tolist() == found["y"].tolist()
    assert len(found["y"]) == pytest.approx(SIZE, rel=0.1)


def test_partitions_may_have_their_own_categories():
    rows = lazy(SOURCE[["home"]] // 2000).astype("category")
    found = drawn({"X": rows, "X_target": None}, 0).arguments["X"]
    assert found["home"].cat.categories.tolist() == [0, 1, 2]


def test_one_missing_label_is_still_refused():
    source = lazy(SOURCE.assign(sick=SOURCE["sick"].mask(SOURCE.index == 77)))
    with pytest.raises(ms.DataError, match="missing labels"):
        estimate(source, TARGET, "sick", label="yes")


def test_the_default_classifier_keeps_a_rare_class():
    source, model = lazy(SOURCE), ms.RobustClassifier()
    given = {"X_target": lazy(TARGET)[COLUMNS], "groups": source["home"]}
    model.fit(source[COLUMNS], source["illness"], **given)
    assert model.classes_.tolist() == ["no", "rare", "yes"]
    assert str(model.solution_).count("random draw") == 2
    proba = model.predict_proba(lazy(TARGET[:2000])).compute()
    assert np.abs(proba[:, 2] - expit(2 * TARGET["age"][:2000])).mean() < 0.06
    with pytest.raises(ms.DataError, match="list of splits"):
        model.set_params(cv=[([0, 1], [2, 3])]).fit(source[COLUMNS], source["sick"], **given)


def test_the_default_regressor():
    source = lazy(SOURCE)
    model = ms.RobustRegressor().fit(source[COLUMNS], source["income"], X_target=TARGET[:500])
    assert model.score(TARGET, TARGET["income"]) > 0.88  # the best is 0.9


def test_an_audit_of_a_rare_class():
    source = SOURCE.assign(rare=SOURCE["income"] > 9)  # about 40 rows
    model = LogisticRegression(class_weight="balanced").fit(source[["age"]], source["rare"])
    rows = lazy(source)
    found = ms.audit(model, rows[["age"]], rows["rare"], X_target=lazy(TARGET)[["age"]])
    assert str(found).count("random draw") == 2
    flagged, rare = model.predict(source[["age"]]), source["rare"]
    assert found.scores["recall"].unweighted == pytest.approx(flagged[rare].mean())
    assert found.scores["precision"].unweighted == pytest.approx(rare[flagged].mean(), rel=0.4)
    truth = model.score(TARGET[["age"]], TARGET["income"] > 9)
    assert found.scores["accuracy"].lower < truth < found.scores["accuracy"].upper
    assert TARGET["age"][found.to_label(20)].mean() > 1  # where the model flags rows


def test_compare_adds_up_partitions():
    models = {c: LogisticRegression(C=c).fit(SOURCE[["age"]], SOURCE["sick"]) for c in (1, 1e-4)}

    def compared(rows):
        rows = rows[rows["home"] > 2000]  # which empties a partition
        return ms.compare(models, rows[["age"]], rows["sick"], target_weight=rows["survey"])

    found, expected = compared(lazy(TARGET)), compared(TARGET)
    for name in ("entropy", "class_shares", "disagreement", "label_change_share", "log_loss"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name))
