"""The models and rows that an audit takes, its errors, and what its page and pickle hold."""

import pickle
import re
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import maxent_shift as ms


def customers(n, seed, older=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(older, size=n), "spend": rng.normal(size=n)})
    X["plan"] = rng.choice(["basic", "plus"], n)
    return X, np.where(rng.random(n) < expit(2 * X.age + (X.plan == "plus")), "stay", "leave")


SEEN, (X, Y), (TARGET, _) = customers(300, 0), customers(500, 1), customers(600, 2, 0.4)
NUMBERS = ["age", "spend"]


def pipeline(last=None):
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["plan"]), remainder="passthrough"
    )
    return make_pipeline(columns, LogisticRegression() if last is None else last)


def values(found):
    return [own.value for own in found.scores.values()]


def test_every_form_of_the_rows_gives_one_answer():
    def polars(frame):
        return pl.DataFrame(frame.to_dict("list"))

    model = pipeline().fit(*SEEN)
    expected = values(ms.audit(model, X, Y, X_target=TARGET))
    other = pipeline().fit(polars(SEEN[0]), SEEN[1])
    blank = pd.concat([X, X[:1].mask(X[:1].notna())]), np.append(Y, "stay")
    for found in (
        ms.audit(other, polars(X), pl.Series(Y), X_target=polars(TARGET)),
        ms.audit(model, X.iloc[::-1, ::-1], Y[::-1], X_target=TARGET.assign(extra=1)),
    ):
        np.testing.assert_allclose(values(found), expected, rtol=1e-6)
    with pytest.warns(ms.ShiftWarning, match="blank"):
        np.testing.assert_allclose(values(ms.audit(model, *blank, X_target=TARGET)), expected)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, lambda rows: rows.values.tolist()])
def test_arrays_reach_the_model(form):
    model = RandomForestClassifier(10, random_state=0).fit(form(SEEN[0][NUMBERS]), SEEN[1])
    found = ms.audit(model, rows := form(X[NUMBERS]), Y, X_target=form(TARGET[NUMBERS]))
    expected = metrics.log_loss(Y, model.predict_proba(rows))
    assert found.scores["log_loss"].unweighted == pytest.approx(expected)


def test_the_model_gets_a_missing_value_code_as_it_was_passed():
    coded = X.assign(spend=X.spend.mask(X.index % 10 == 0, -999))
    model = pipeline().fit(*SEEN)
    with pytest.warns(ms.ShiftWarning, match="-999"):
        found = ms.audit(model, coded, Y, X_target=coded)
    assert found.scores["accuracy"].unweighted == pytest.approx(model.score(coded, Y))


@pytest.mark.parametrize("last", [LogisticRegression(), LinearSVC()])
def test_either_class_can_be_the_positive_one(last):
    model = pipeline(last).fit(*SEEN)
    area = metrics.roc_auc_score(Y, model.decision_function(X))
    for asked, label in (None, "stay"), ("leave", "leave"):
        found = ms.audit(model, X, Y, X_target=TARGET, pos_label=asked)
        recall = metrics.recall_score(Y, model.predict(X), pos_label=label)
        assert found.pos_label == label
        assert found.scores["recall"].unweighted == pytest.approx(recall)
        assert found.scores["roc_auc"].unweighted == pytest.approx(area)
        assert ("log_loss" in found.scores) == hasattr(last, "predict_proba")


def test_our_own_models_and_their_solutions():
    model = ms.RobustClassifier().fit(*SEEN, X_target=TARGET)
    first, second = (ms.audit(each, X, Y, X_target=TARGET) for each in (model, model.solution_))
    assert values(first) == values(second)
    assert first.scores["accuracy"].unweighted == pytest.approx(np.mean(model.predict(X) == Y))
    model = ms.RobustRegressor().fit(SEEN[0][["age", "plan"]], SEEN[0].spend, X_target=TARGET)
    for each in model, model.solution_:
        found = ms.audit(each, rows := X[["age", "plan"]], X.spend, X_target=TARGET)
        assert found.scores["mae"].unweighted == pytest.approx(
            np.abs(model.predict(rows) - X.spend).mean()
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": pipeline()}, "not fitted"),
        ({"model": ms.RobustClassifier()}, "not fitted"),
        ({"model": KMeans()}, "classifier, regressor or pipeline"),
        ({"model": len}, "classifier, regressor or pipeline"),
        ({"y": np.where(Y == "stay", "Stay", Y)}, "does not know: 'Stay'.*'leave', 'stay'"),
        ({"y": Y == "stay"}, "does not know"),
        ({"y": None}, "one value a row"),
        ({"pos_label": "go"}, "one of two classes"),
        ({"X_target": None}, "rows of the target"),
        ({"X_target": ms.Margins({"age": 1})}, "rows of the target"),
        ({"X_target": TARGET.assign(plan="gold")}, "predict raised ValueError"),
        ({"model": LinearRegression().fit(X[NUMBERS], X.age)}, "predicts numbers"),
        ({"model": LinearRegression().fit(X[NUMBERS], X[NUMBERS]), "y": X.age}, "one value a row"),
        ({"gamma": 0.5}, "gamma"),
    ],
)
def test_bad_input_is_named(changes, message):
    usual = {"model": pipeline().fit(*SEEN), "X": X, "y": Y, "X_target": TARGET}
    with pytest.raises((ms.DataError, ms.SpecError), match=message):
        ms.audit(**usual | changes)


def test_training_rows_that_a_model_has_memorised_draw_a_warning():
    model = pipeline(RandomForestClassifier(5, bootstrap=False)).fit(X, Y)
    with pytest.warns(ms.ShiftWarning, match="not trained on them"):
        ms.audit(model, X, Y, X_target=TARGET)


@pytest.mark.parametrize("takes_frames", [True, False])
def test_a_model_of_free_text_is_weighted_and_compared_by_its_output(takes_frames):
    def letters(n, seed, older=0.0):
        rows, y = customers(n, seed, older)
        words = [f"age{round(2 * age) + 20} ref{seed}x{i}" for i, age in enumerate(rows.age)]
        return pd.DataFrame({"letter": words}), y

    def taken(rows, y):
        return rows if takes_frames else rows.letter, y

    words = CountVectorizer()
    words = make_column_transformer((words, "letter")) if takes_frames else words
    model = make_pipeline(words, LogisticRegression()).fit(*taken(*letters(500, 0)))
    with pytest.warns(ms.ShiftWarning, match="'letter' looks like an identifier"):
        found = ms.audit(model, *letters(1000, 1), X_target=letters(1000, 2, 0.7)[0])
    accuracy, truth = found.scores["accuracy"], model.score(*taken(*letters(9000, 3, 0.7)))
    assert accuracy.unweighted < accuracy.lower < truth < accuracy.upper
    assert found.shift.columns == ("the model's output",) and found.shift.p_value < 1e-6


def test_a_solution_for_counts():
    visits = np.random.default_rng(0).poisson(np.exp(X.age / 2))
    spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear(["age"]))], outcome=ms.Poisson())
    model = spec.compile(X[:200], visits[:200], X_target=TARGET).solve()
    found = ms.audit(model, X[200:], visits[200:], X_target=TARGET).scores["rmse"]
    expected = metrics.root_mean_squared_error(visits[200:], model.predict(X[200:]))
    assert found.unweighted == pytest.approx(expected)


def test_a_class_that_the_labels_lack_draws_a_warning():
    with pytest.warns(ms.ShiftWarning) as heard:
        ms.audit(pipeline().fit(*SEEN), X[Y == "leave"], Y[Y == "leave"], X_target=TARGET)
    assert "No labelled row is of class 'stay'" in str(heard[-1].message)


@pytest.mark.parametrize("change", [{"age": TARGET.age - 20}, {"spend": np.nan}])
@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_without_overlap_the_verdict_quotes_no_score(change):
    model = pipeline(make_pipeline(SimpleImputer(), LogisticRegression())).fit(*SEEN)
    page = ms.audit(model, X, Y, X_target=TARGET.assign(**change))._repr_html_()
    assert "cannot tell" in page and page.count(">unreliable<") == 5
    assert "should be about" not in page and "better or worse" not in page


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_a_perfect_rate_on_few_rows_is_no_ground_to_expect_worse():
    rows, target = (each.assign(shop=(each.index % 16).astype(str)) for each in (X, TARGET))
    found = ms.audit(pipeline().fit(*SEEN), rows, Y, X_target=target, by="shop")
    recall = found.scores["recall"]
    assert np.any((recall.unweighted == 1) & (recall.upper < 1) & ~recall.poor_overlap)
    assert "do worse" not in str(found)


def test_the_page_names_a_selection_and_shortens_long_names():
    long = "Do you agree that " + 50 * "very " + "long names are a nuisance?"
    rows, target = (each.assign(**{long: each.age > 0}) for each in (X, TARGET))
    found = ms.audit(
        pipeline().fit(*SEEN), rows, Y, X_target=target, by=long, where={"plan": "plus"}
    )
    page = unescape(found._repr_html_())
    assert long not in page and "a nuisance?=True" in page and "{'plan': 'plus'}" in page


def test_rows_to_label_are_positions_among_those_passed():
    weights = np.arange(600) % 2
    found = ms.audit(pipeline().fit(*SEEN), X, Y, X_target=TARGET, target_weight=weights)
    assert sorted(found.to_label(300)) == list(np.flatnonzero(weights))


def test_the_page_is_whole_and_keeps_users_text_as_text(tmp_path):
    odd = '<script src="x">$é$'

    def renamed(rows):
        return rows.assign(**{odd: np.where(rows.age > 0, f"{odd}old", f"{odd}young")})

    model = pipeline().fit(SEEN[0], np.char.add(odd, SEEN[1]))
    found = ms.audit(model, renamed(X), np.char.add(odd, Y), X_target=renamed(TARGET), by=odd)
    found.save_html(tmp_path / "audit.html")
    page, tags, text, parser = (tmp_path / "audit.html").read_text("utf-8"), set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(page)
    assert not tags & {"script", "link", "img"} and "url(" not in page and "http" not in page
    assert all(f"{odd}{word}" in "".join(text) for word in ("stay", "old", f"={odd}young"))
    assert f"{found.scores['accuracy'].value[0]:.1%}" in page and found._repr_html_() in page
    assert found.to_frame().shape[0] == 5 * 2


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_neither_pickle_nor_page_holds_a_labelled_row():
    rows = X.assign(town=["Tinyville", *["Metro"] * 499], name=[f"person{i}" for i in range(500)])
    target = TARGET.assign(town=["Metro", "Port"] * 300, name=[f"other{i}" for i in range(600)])
    found = ms.audit(pipeline().fit(*SEEN), rows, Y, X_target=target)
    kept = pickle.dumps(found) + found._repr_html_().encode()
    assert not re.search(rb"Tinyville|person\d", kept)
    assert not any(cell.tobytes() in kept for cell in X[NUMBERS].to_numpy().ravel())
    assert len(
        pickle.dumps(ms.audit(pipeline().fit(*SEEN), *customers(3000, 1), X_target=TARGET))
    ) < len(kept)
    again = pickle.loads(kept)
    assert str(again) == str(found) and list(again.to_label(9)) == list(found.to_label(9))


def test_a_rate_among_few_rows_casts_no_doubt_on_the_other_scores():
    timid = pipeline(LogisticRegression(class_weight={"stay": 1, "leave": 3000})).fit(*SEEN)
    assert (timid.predict(X) == "stay").sum() < 10
    with pytest.warns(ms.ShiftWarning, match="bear on the precision"):
        found = ms.audit(timid, X, Y, X_target=TARGET)
    assert not found.scores["accuracy"].poor_overlap
    assert not any("Overlap" in note for note in found.notes)
