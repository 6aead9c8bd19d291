"""Rows on Dask give the answers of the same rows in memory, or a refusal."""

import warnings

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import maxent_shift as ms

N, M = 1500, 900
NUMBERS = ["age", "dose"]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(host="127.0.0.1", scheduler_kwargs={"dashboard": False}, **options) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def on_cluster(client):
    with client.as_current(), dask.config.set(scheduler=client):
        yield client


@pytest.fixture(autouse=True)
def _in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def _too_large_to_keep(monkeypatch):
    monkeypatch.setattr("maxent_shift._dask.table._room_to_keep", lambda: 0)


def patients(n, shift, seed):
    """Sorted, so that no partition is like another: each lacks a ward, and few have gaps."""
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(shift, 1, n), rng.normal(0, 1, n)
    ward = rng.choice(["east", "north", "south"], n, p=[0.3 + shift / 5, 0.3, 0.4 - shift / 5])
    frame = pd.DataFrame({"age": 50 + 10 * age, "dose": dose, "ward": ward})
    logit = age - dose / 2 + (ward == "east") - 0.5
    frame["sick"] = np.where(rng.random(n) < expit(logit), "yes", "no")
    frame["grade"] = np.digitize(logit + rng.logistic(size=n), [-1, 1])
    frame["stay"] = 7 + 2 * logit + rng.normal(size=n)
    frame["count"], frame["survey"] = rng.integers(0, 4, n), rng.uniform(50, 300, n)
    frame = frame.sort_values(["ward", "sick"], ignore_index=True)
    south = frame.index[frame.ward == "south"]
    frame.loc[[*range(5, 25), *south[:3], *south[-3:]], "dose"] = np.nan
    return frame


SOURCE, TARGET = patients(N, 0.0, 0), patients(M, 0.6, 1)
COLUMNS = [*NUMBERS, "ward"]
LINEAR = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.01))
SICK = ms.Label("yes")


def lazy(frame, parts=4):
    return dd.from_pandas(frame, npartitions=parts)


def compiled(spec, source, target, y="sick", **weights):
    named = {key: (target if "target" in key else source)[name] for key, name in weights.items()}
    return spec.compile(source[COLUMNS], source[y], X_target=target[COLUMNS], **named)


def assert_alike(found, expected, rows=TARGET[COLUMNS]):
    assert found.certificate.certified
    is_number = "Outcome" in str(expected)
    method = "predict_interval" if is_number else "predict_proba"
    np.testing.assert_allclose(
        getattr(found, method)(rows), getattr(expected, method)(rows), atol=2e-6
    )
    assert found.certificate.dual_value == pytest.approx(expected.certificate.dual_value, abs=1e-8)
    assert found.notes == expected.notes
    for name, report in expected.constraints.items():
        assert found.constraints[name].moment_names == report.moment_names
        np.testing.assert_allclose(found.constraints[name].moments, report.moments, atol=1e-5)
    if expected.weights is not None:
        for name in ("sample_size", "effective_sample_size", "clipped_share", "overlap"):
            assert getattr(found.weights, name) == pytest.approx(getattr(expected.weights, name))


class Older(ms.BasePopulation):
    def log_over_target(self, X, log_source_over_target):
        return (X["age"].to_numpy() - 55) / 40


def matching(within, **options):
    return ms.Match(ms.Intercept() + ms.Linear(), within=within, **options)


SPECS = {
    "exact": ms.Spec([matching(ms.Exact())]),
    "balls": ms.Spec([matching(ms.Ball(0.05, norm=1)), ms.Match(ms.Moments(2), within=ms.Ball(1))]),
    "sampling error": ms.Spec([matching(ms.SamplingError())], weighting=ms.NoShift()),
    "convex": ms.Spec([matching(ms.Convex(lambda e: [e <= 0.01, e >= -0.02]))]),
    "function": ms.Spec(
        [LINEAR, ms.Match(ms.Feature(lambda X: X["age"] > 60))],
        weighting=ms.KnownRatio(target_over_source=lambda X: X["age"] / 50, temper=0.5),
    ),
    "populations": ms.Spec(
        [
            matching(ms.Ridge(0.01), over=ms.Between(0.5)),
            ms.Match(ms.Linear("age"), within=ms.Ridge(0.1), over=Older()),
            ms.Match(ms.Intercept(), over=ms.Target(), where={"ward": "east"}),
        ],
        prior="source",
    ),
    "generalization": ms.Spec(
        [matching(ms.Ridge(0.01), over=ms.Generalization(sample=patients(300, 0.3, 2)[COLUMNS]))]
    ),
    "joint": ms.Spec([LINEAR, ms.Expect(SICK, value=0.55)], prior={"yes": 0.3, "no": 0.7}),
    "override": ms.Spec(
        [
            LINEAR,
            ms.Expect(SICK, within=ms.Box(0.5, 0.9), over=Older(), name="older"),
            ms.Expect(SICK, by=ms.Bins("age", [None, 45, 55, None]), within=ms.Increasing()),
            ms.Expect(SICK, by=ms.Bins("age", [None, 50, None]), within=ms.Box(0.4, 0.9)),
        ],
        statements="override",
    ),
}


@pytest.mark.parametrize("name", ["function", "generalization", "override"])
def test_a_spec_on_a_cluster_gives_the_answer_in_memory(on_cluster, name):
    found = compiled(SPECS[name], lazy(SOURCE, 2), lazy(TARGET, 2))
    assert_alike(found.solve(), compiled(SPECS[name], SOURCE, TARGET).solve())


@pytest.mark.usefixtures("_too_large_to_keep")
@pytest.mark.parametrize("name", SPECS)
def test_no_figure_comes_from_the_example_rows(name, monkeypatch):
    monkeypatch.setattr("maxent_shift._dask.reading.EXAMPLE_ROWS", 3)
    found = compiled(SPECS[name], lazy(SOURCE), lazy(TARGET, 3))
    expected = compiled(SPECS[name], SOURCE, TARGET)
    assert (str(found), found.scale) == (str(expected), expected.scale)
    assert "t_i = 1 /" not in str(found.math())
    assert_alike(found.solve(), expected.solve())


@pytest.mark.parametrize(
    "options",
    [
        {"y": "grade", "sample_weight": "count"},
        {"design_weight": "survey", "target_weight": "survey"},
        {"sample_weight": "count", "design_weight": "survey", "target_weight": "count"},
    ],
)
def test_weights_and_several_classes(options):
    spec = ms.Spec([matching(ms.SamplingError())])
    found = compiled(spec, lazy(SOURCE), lazy(TARGET), **options).solve()
    assert_alike(found, compiled(spec, SOURCE, TARGET, **options).solve())


@pytest.mark.parametrize("lazy_sides", [(True, True), (True, False), (False, True)])
def test_a_curved_ratio_is_the_one_in_memory(on_cluster, lazy_sides):
    frames = SOURCE, TARGET.assign(dose=TARGET["dose"] * np.where(TARGET["ward"] == "east", 2, 1))
    sides = (lazy(f, 2) if is_lazy else f for f, is_lazy in zip(frames, lazy_sides, strict=True))
    expected = compiled(ms.Spec([LINEAR]), *frames)
    assert expected.weighting.importance_weights_[SOURCE["dose"].abs() > 2.5].min() > 1
    assert_alike(compiled(ms.Spec([LINEAR]), *sides).solve(), expected.solve())


def test_a_number():
    features = ms.Intercept() + ms.Linear() + ms.Response(2)
    constraints = [ms.Match(features, within=ms.Ridge(0.01)), ms.Expect(ms.Response(), value=8.0)]
    spec = ms.Spec(constraints, outcome=ms.Gaussian(), statements="override")
    found = compiled(spec, lazy(SOURCE), lazy(TARGET), "stay").solve()
    assert_alike(found, compiled(spec, SOURCE, TARGET, "stay").solve())
    for method in (found.predict, found.predict_std, found.predict_interval):
        np.testing.assert_allclose(method(lazy(TARGET[COLUMNS])).compute(), method(TARGET[COLUMNS]))


@pytest.mark.parametrize("sides", [(lazy(SOURCE), TARGET), (SOURCE, lazy(TARGET))])
def test_one_sample_may_be_in_memory(on_cluster, sides):
    spec = SPECS["joint"]
    assert_alike(compiled(spec, *sides).solve(), compiled(spec, SOURCE, TARGET).solve())


@settings(max_examples=8)
@given(st.lists(st.integers(0, 300), max_size=4), st.integers(1, 300), st.booleans())
def test_any_chunks_of_an_array_give_scikit_learns_logistic_regression(cuts, y_chunk, by_column):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = np.sort(rng.random(300) < 0.4)
    X[y] += 1
    lengths = tuple(np.diff([0, *sorted(cuts), 300]).tolist())  # some are 0
    rows = da.from_array(X, chunks=(lengths, 2 if by_column else 3))
    spec = ms.Spec([matching(ms.Exact())], weighting=ms.NoShift())
    solution = spec.compile(rows, da.from_array(y, chunks=y_chunk)).solve()
    expected = LogisticRegression(C=1e12, tol=1e-12, solver="newton-cholesky").fit(X, y)
    found = solution.predict_proba(rows).compute()
    np.testing.assert_allclose(found, expected.predict_proba(X), atol=1e-6)


def test_known_densities_on_arrays_with_labels_in_memory(on_cluster):
    source, target = multivariate_normal([0, 0]), multivariate_normal([0.5, 0])
    X, rows = source.rvs(N, random_state=0), target.rvs(M, random_state=1)
    y = np.random.default_rng(0).random(N) < expit(X[:, 0])
    between = ms.Generalization(multivariate_normal([0.2, 0]))
    constraints = [matching(ms.Ball(0.01), over=between)]
    spec = ms.Spec(constraints, weighting=ms.KnownDensities(source=source, target=target))
    found = spec.compile(da.from_array(X, 400), y, X_target=da.from_array(rows, 250)).solve()
    assert_alike(found, spec.compile(X, y, X_target=rows).solve(), rows)


def test_parquet_files_with_a_filter_that_empties_one(on_cluster, tmp_path):
    lazy(SOURCE, 6).to_parquet(tmp_path)
    files = dd.read_parquet(tmp_path)
    found = compiled(SPECS["exact"], files[files["ward"] != "east"], TARGET[TARGET.ward != "east"])
    expected = compiled(SPECS["exact"], *(f[f.ward != "east"] for f in (SOURCE, TARGET)))
    assert_alike(found.solve(), expected.solve(), TARGET[COLUMNS].tail(300))


PAIRINGS = {
    "weights in memory": lambda files: (files[COLUMNS], files["sick"], np.ones(N)),
    "repartitioned": lambda files: (files[COLUMNS].repartition(npartitions=3), files["sick"], None),
    "persisted": lambda files: ((held := files.persist())[COLUMNS], held["sick"], 1),
    "categorized": lambda files: (
        (known := files.categorize("ward").optimize())[COLUMNS],
        known["sick"],
        1,
    ),
    "other cuts": lambda _: (
        lazy(SOURCE[COLUMNS], 2),
        dd.from_pandas(SOURCE[["sick"]], chunksize=1400),
        da.ones(N, chunks=77),
    ),
    "shuffled": lambda files: ((mixed := files.shuffle("count"))[COLUMNS], mixed["sick"], None),
}


@pytest.mark.parametrize("name", PAIRINGS)
def test_labels_stay_with_their_rows(name, tmp_path):
    unused = {f"unused {i}": 0.0 for i in range(20)}  # Dask then merges the files' partitions
    lazy(SOURCE.assign(**unused), 8).to_parquet(tmp_path)
    X, y, weights = PAIRINGS[name](dd.read_parquet(tmp_path))
    spec = ms.Spec([LINEAR], weighting=ms.NoShift())
    found = spec.compile(X, y, sample_weight=weights).solve()
    assert_alike(found, spec.compile(SOURCE[COLUMNS], SOURCE["sick"]).solve())


MIXED = SOURCE.sample(frac=1, random_state=0)  # from_pandas sorts it back
DOUBTFUL = {
    "series": lambda: (lazy(MIXED[COLUMNS]), MIXED["sick"], None),
    "array": lambda: (lazy(MIXED[COLUMNS]), MIXED["sick"].to_numpy(), None),
    "list": lambda: (lazy(MIXED[COLUMNS]), list(MIXED["sick"]), None),
    "weights": lambda: ((f := lazy(MIXED))[COLUMNS], f["sick"], MIXED["count"].to_numpy()),
    "sorted labels": lambda: (da.from_array(MIXED[NUMBERS].to_numpy()), lazy(MIXED)["sick"], None),
    "shuffled rows": lambda: ((f := lazy(MIXED)).shuffle("count")[COLUMNS], f["sick"], None),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_labels_and_weights_that_may_be_in_another_order_are_refused(name):
    X, y, weights = DOUBTFUL[name]()
    with pytest.raises(ms.DataError, match="one Dask frame"):
        ms.Spec([LINEAR], weighting=ms.NoShift()).compile(X, y, sample_weight=weights)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(0, 3), st.sampled_from([int, str]))
def test_an_equal_index_pairs_rows_and_labels_from_different_frames(parts, label_parts, kind):
    frame = MIXED.set_axis(MIXED.index.astype(kind))
    y = lazy(frame["sick"], label_parts) if label_parts else frame["sick"].sort_index()
    spec = ms.Spec([LINEAR], weighting=ms.NoShift())
    found = spec.compile(lazy(frame[COLUMNS], parts), y).solve()
    assert_alike(found, spec.compile(SOURCE[COLUMNS], SOURCE["sick"]).solve())


def test_a_problem_outlives_its_workers(client):
    with client.as_current(), dask.config.set(scheduler=client):
        problem = compiled(SPECS["exact"], lazy(SOURCE, 2), lazy(TARGET, 2))
        problem.solve()
    client.restart()
    with client.as_current(), dask.config.set(scheduler=client):
        assert_alike(problem.solve(), compiled(SPECS["exact"], SOURCE, TARGET).solve())


def test_a_time_zone_is_found_in_a_column_that_is_nearly_empty(solution):
    seen = pd.Series(pd.NaT, TARGET.index, "datetime64[ns, Asia/Tokyo]")
    seen[[1, 2, 3]] = pd.to_datetime(
        ["2024-01-01 10:00", "2024-01-01 14:00", "2024-01-02 00:00"]
    ).tz_localize("Asia/Tokyo")
    rows = TARGET[COLUMNS].assign(seen=seen)
    spec = ms.Spec(
        [ms.Expect(SICK, value=0.9, where={"seen": ("2024-01-01 12:00", None)})], prior=solution
    )
    found = spec.compile(X_target=lazy(rows)).solve()
    assert found.predict_proba(rows)[[2, 3], 1].mean() == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda X: X["ward"].cat.codes, "codes"),
        (lambda X: X["rare"] - X["rare"].mean(), "depending on the other rows"),
    ],
)
def test_a_function_that_would_differ_between_partitions_is_refused(function, message):
    rows = lazy(SOURCE[COLUMNS].assign(rare=(SOURCE.index == 1126) + 3.0 * (SOURCE.index == 1127)))
    rows = rows.astype({"ward": "category"}) if message == "codes" else rows
    spec = ms.Spec([ms.Match(ms.Feature(function))], weighting=ms.NoShift())
    with pytest.raises(ms.MaxentShiftError, match=message):
        spec.compile(rows, SOURCE["sick"])


def test_a_regressor_predicts_lazily():
    model = ms.RobustRegressor(ms.Spec([LINEAR], weighting=ms.NoShift()))
    model.fit(SOURCE[COLUMNS], SOURCE["stay"])
    found = dask.compute(*model.predict(lazy(TARGET), return_std=True))
    np.testing.assert_allclose(found, model.predict(TARGET, return_std=True))
    with pytest.raises(ms.DataError, match="score needs the rows in memory"):
        model.score(lazy(TARGET), TARGET["stay"])


def test_thousands_of_moments_need_no_hessian():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "shop": "shop " + pd.Series(rng.integers(1300, size=8000)).astype(str),
            "x": rng.random(8000),
        }
    )
    y = pd.Series(rng.random(8000) < frame["x"])
    spec = ms.Spec([LINEAR], weighting=ms.NoShift())
    found = spec.compile(lazy(frame, 2), lazy(y, 2)).solve()
    assert_alike(found, spec.compile(frame, y).solve(), frame)


@pytest.fixture(scope="module")
def solution():
    return compiled(ms.Spec([LINEAR]), SOURCE, TARGET).solve()


def test_given(on_cluster, solution):
    statement, rows = ms.Expect(SICK, value=0.7), lazy(TARGET)
    found = solution.given(statement, X_target=rows[COLUMNS], target_weight=rows["survey"])
    options = {"X_target": TARGET[COLUMNS], "target_weight": TARGET["survey"]}
    assert_alike(found, solution.given(statement, **options))
    sick = found.predict_proba(TARGET[COLUMNS])[:, 1]
    assert np.average(sick, weights=TARGET["survey"]) == pytest.approx(0.7)


def test_statements_alone_with_a_solution_as_prior(solution):
    spec = ms.Spec([ms.Expect(SICK, by="ward", value=[0.7, 0.4, 0.5])], prior=solution)
    found = spec.compile(X_target=lazy(TARGET[COLUMNS])).solve()
    assert_alike(found, spec.compile(X_target=TARGET[COLUMNS]).solve())


@pytest.mark.parametrize(
    "name", ["predict_proba", "predict_log_proba", "predict", "evidence", "in_scope"]
)
def test_predictions_are_lazy(on_cluster, solution, name):
    def refuse(*_, **__):
        raise AssertionError("computed")

    method = getattr(solution, name)
    with dask.config.set(scheduler=refuse):
        found = method(lazy(TARGET))
    assert isinstance(found, da.Array)
    expected = method(TARGET)
    assert (found.dtype, found.shape[1:]) == (expected.dtype, expected.shape[1:])
    assert found.compute().ravel().tolist() == pytest.approx(expected.ravel().tolist())


def test_a_missing_column_is_refused_before_anything_is_computed(solution):
    with pytest.raises(ms.DataError, match="dose"):
        solution.predict_proba(lazy(TARGET[["age", "ward"]]))


def test_an_estimator_predicts_lazily_and_a_solution_saves(tmp_path):
    model = ms.RobustClassifier(ms.Spec([LINEAR]))
    model.fit(SOURCE[COLUMNS], SOURCE["sick"], X_target=TARGET[COLUMNS])
    compiled(ms.Spec([LINEAR]), lazy(SOURCE), lazy(TARGET)).solve().save(tmp_path / "model.zip")
    expected = ms.load(tmp_path / "model.zip").predict_proba(TARGET)
    np.testing.assert_allclose(model.predict_proba(lazy(TARGET)).compute(), expected, atol=2e-6)


def test_a_path():
    found, expected = (
        compiled(ms.Spec([matching(ms.Ball(0.1), name="rows")]), *each).path("rows", [0.1, 0.01])
        for each in ((lazy(SOURCE), lazy(TARGET)), (SOURCE, TARGET))
    )
    for pair in zip(found, expected, strict=True):
        assert_alike(*pair)


def test_a_conflict_is_named():
    statements = [
        ms.Expect(SICK, value=0.2, name="rare"),
        ms.Expect(SICK, where={"ward": "north"}, within=ms.Box(0, 0.9), name="harmless"),
        ms.Expect(SICK, where={"ward": "east"}, value=0.95, name="common"),
    ]
    problem = compiled(ms.Spec([LINEAR, *statements]), lazy(SOURCE), lazy(TARGET))
    with pytest.raises(ms.InfeasibleError) as caught:
        problem.solve()
    assert set(caught.value.conflict) == {"rare", "common"}


def test_warnings_count_all_the_rows_once():
    def heard(source, target):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            compiled(ms.Spec([LINEAR]), source, target, sample_weight="survey").solve()
        return [str(each.message) for each in caught]

    target = TARGET.assign(dose=TARGET["dose"].where(TARGET.index % 2 == 0))
    assert len(expected := heard(SOURCE, target)) >= 2
    assert heard(lazy(SOURCE), lazy(target)) == expected


def test_what_reaches_the_client_does_not_grow_with_the_rows(on_cluster, monkeypatch):
    sizes, gather = [], on_cluster.gather

    def measured(*arguments, **options):
        sizes.append(len(cloudpickle.dumps(result := gather(*arguments, **options))))
        return result

    monkeypatch.setattr(on_cluster, "gather", measured)
    source, target = patients(40_000, 0.0, 0), patients(40_000, 0.6, 1)
    compiled(SPECS["joint"], lazy(source, 2), lazy(target, 2)).solve()
    assert len(sizes) > 10
    assert max(sizes) < 20_000  # the 200 rows that show a table's form; one column has 320,000


REFUSED = {
    "bounds": lambda problem: problem.bounds(SICK),
    "worst case": lambda problem: problem.worst_case_loss(np.full((M, 2), 0.5)),
    "influence": lambda problem: problem.influence(),
    "compare": lambda problem: problem.compare(),
    "solvers": lambda problem: problem.compare_solvers(),
    "primal": lambda problem: problem.primal,
    "conic": lambda problem: problem.solve(solver="CLARABEL"),
    "weighting": lambda problem: problem.weighting,
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_method_that_needs_all_rows_says_so(name):
    problem = compiled(ms.Spec([LINEAR], weighting=ms.NoShift()), lazy(SOURCE), lazy(TARGET))
    with pytest.raises(ms.DataError, match="needs the rows in memory"):
        REFUSED[name](problem)


def test_a_subclass_that_overrides_nothing_runs_as_its_parent_does():
    class Renamed(ms.Linear):
        pass

    match = ms.Match(ms.Intercept() + Renamed(), within=ms.Ridge(0.1))
    spec = ms.Spec([match], weighting=type("Plain", (ms.NoShift,), {})())
    found, expected = compiled(spec, lazy(SOURCE), lazy(TARGET)), compiled(spec, SOURCE, TARGET)
    assert_alike(found.solve(), expected.solve(), TARGET[COLUMNS])


POOLING_SCHEMES = ms.EntropyBalance, ms.GaussianFit, ms.KernelDensity, ms.KLIEP, ms.KMM, ms.ULSIF


class Learning(ms.Linear):
    def fit(self, *arguments, **options):
        raise AssertionError("it was shown some rows")


@pytest.mark.parametrize(
    "spec",
    [
        ms.Spec([ms.Match(ms.Ranks())]),
        ms.Spec([ms.Match(ms.Intercept() + Learning())]),
        ms.Spec([ms.Match(ms.Learned(LogisticRegression()))]),
        ms.Spec([LINEAR], prior=ms.Learned(LogisticRegression())),
        ms.Spec([ms.Match(ms.Kernel())], weighting=ms.NoShift()),
        ms.Spec(
            [ms.Match(ms.Transformed(StandardScaler(), columns=NUMBERS))], weighting=ms.NoShift()
        ),
        *(ms.Spec([LINEAR], weighting=scheme()) for scheme in POOLING_SCHEMES),
        ms.Spec([LINEAR], weighting=ms.Discriminator(features=ms.Linear())),
        ms.Spec([LINEAR], weighting=ms.Discriminator(LogisticRegression())),
    ],
)
@pytest.mark.parametrize("source", [SOURCE, lazy(SOURCE)], ids=["target", "both"])
def test_a_declaration_that_needs_all_rows_says_so(spec, source):
    with pytest.raises(ms.DataError, match=r"(\)|prior) needs the rows in memory"):
        compiled(spec, source, lazy(TARGET))


@pytest.mark.parametrize(
    "model", [ms.RobustClassifier(SPECS["exact"]), ms.WeightedSVM(), ms.Discriminator()]
)
def test_fit_gathers_no_rows(model):
    for X, target in ((lazy(SOURCE), TARGET), (SOURCE, lazy(TARGET))):
        with pytest.raises(ms.DataError, match="needs the rows in memory"):
            model.fit(X[COLUMNS], SOURCE["sick"], X_target=target[COLUMNS])


def test_bad_input_names_its_partition():
    source = SOURCE.assign(age=SOURCE["age"].mask(SOURCE.index == N - 1, np.inf))
    with pytest.raises(ms.DataError, match=r"In partition 3: .*age"):
        compiled(ms.Spec([LINEAR]), lazy(source), TARGET)
    with pytest.raises(ms.DataError, match="1500 rows but y has 1499"):
        ms.Spec([LINEAR]).compile(lazy(SOURCE[COLUMNS]), SOURCE["sick"][1:], X_target=TARGET)


@pytest.mark.usefixtures("_too_large_to_keep")
def test_files_that_change_between_passes_are_refused():
    X, y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2
    rows = da.zeros((200, 2), chunks=(200, 2)).map_blocks(lambda _: X.copy(), meta=X[:0])
    problem = ms.Spec([LINEAR], weighting=ms.NoShift()).compile(rows, y)
    X[[6, 7], 1] = X[[7, 6], 1]  # two labels now have each other's cell
    with pytest.raises(ms.DataError, match="changed between two passes"):
        problem.solve()


def test_a_draw_and_a_comparison_on_a_cluster(on_cluster, solution):
    def found(source, target):
        rows = target[COLUMNS]
        mean = ms.estimate_mean(source[COLUMNS], source["stay"], X_target=rows, by="ward")
        return str(mean), str(ms.compare({"only": solution}, rows, target["sick"]))

    assert found(lazy(SOURCE, 2), lazy(TARGET, 2)) == found(SOURCE, TARGET)


def test_rows_that_fit_are_read_only_twice():
    reads = []

    def read(rows):
        reads.append(len(rows))
        return rows

    source = lazy(SOURCE).map_partitions(read, meta=lazy(SOURCE).head(0))
    compiled(ms.Spec([LINEAR]), source, TARGET).solve()
    assert sum(reads) == 2 * N


def test_statements_are_kept_and_judged_as_in_memory(on_cluster):
    def told(source, target):
        among = ms.Expect(ms.Linear("age", scale=False), value=60, among="yes")
        cells = ms.Expect(SICK, within=ms.Box(0.3, 0.7), by=["ward", ms.Bins("age", [0, 55, 200])])
        with pytest.raises(ms.NotCertifiedError, match="nearly conflict"):
            compiled(ms.Spec([LINEAR, ms.Expect(SICK, value=0.15)]), source, target).solve()
        model = compiled(ms.Spec([LINEAR]), source, target).solve()
        for statement in (among, cells):
            model = model.given(statement, X_target=target[COLUMNS])
        return model.predict_proba(TARGET[COLUMNS])

    np.testing.assert_allclose(told(lazy(SOURCE), lazy(TARGET)), told(SOURCE, TARGET), atol=1e-4)


MISREADINGS = {
    "column": lambda samples: samples.source.column("age").mean(),
    "numbers": lambda samples: samples.target.select(NUMBERS).numbers(),
    "first rows": lambda samples: samples.source.take(slice(5)),
    "native": lambda samples: samples.target.native,
    "encoding": lambda samples: samples.encoder().encode(samples.source),
    "extremes": lambda samples: samples.source.extremes,
    "weights": lambda samples: samples.weights.sum(),
    "frequencies": lambda samples: samples.frequencies,
    "target weights": lambda samples: len(samples.target_weights),
    "labels": lambda samples: np.mean(samples.labels.codes),
}


@pytest.mark.parametrize("name", MISREADINGS)
def test_code_that_reads_dask_rows_as_if_they_were_in_memory_fails(name):
    spec = ms.Spec([LINEAR], weighting=ms.NoShift())
    MISREADINGS[name](compiled(spec, SOURCE, TARGET)._compilation.samples)
    samples = compiled(spec, lazy(SOURCE, 2), lazy(TARGET, 2))._compilation.samples
    assert (samples.source.n_rows, samples.target.n_rows) == (N, M)
    with pytest.raises(ms.DataError, match="needs the rows in memory"):
        MISREADINGS[name](samples)


def test_codes_in_y_are_judged_over_all_the_partitions():
    spec = ms.Spec([LINEAR], weighting=ms.NoShift(), outcome=ms.Gaussian())

    def compiled_with(first, last):
        stays = [first, *SOURCE.stay[1:-2], last, last + 1]
        rows = lazy(SOURCE.assign(stay=stays))
        return spec.compile(rows[COLUMNS], rows.stay)

    assert "a number y" in str(compiled_with(999, 1500))
    with pytest.raises(ms.DataError, match="y is 999 in 1 of"):
        compiled_with(999, 7)


def test_dask_tells_two_fits_of_one_weighting_apart():
    fits = [ms.Discriminator().fit(SOURCE[NUMBERS], X_target=t[NUMBERS]) for t in (SOURCE, TARGET)]
    assert len({dask.base.tokenize(each) for each in fits}) == 2
