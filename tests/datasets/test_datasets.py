import gzip
import itertools
import subprocess
import sys
from urllib.error import URLError

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn.datasets
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import maxent_shift as ms
from maxent_shift.datasets import (
    biased_sample,
    load_uci,
    noisy_gaussians,
    shifted_gaussians,
    tic_tac_toe,
)

pytestmark = pytest.mark.filterwarnings("ignore:KnownDensities:maxent_shift.ShiftWarning")


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    def refuse(**options):
        raise URLError("no network")

    monkeypatch.setattr(sklearn.datasets, "fetch_openml", refuse)


@pytest.fixture(scope="module")
def boards():
    return tic_tac_toe()


def test_the_package_and_its_lazy_modules_load_without_pandas_or_matplotlib():
    program = """
import sys
class Absent:
    def find_spec(self, name, path=None, target=None):
        if name in ("pandas", "matplotlib"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import maxent_shift as ms
assert not {"maxent_shift.plot", "maxent_shift.datasets"} & set(sys.modules)
assert not hasattr(ms, "plots")
sample = ms.datasets.biased_sample(*ms.datasets.tic_tac_toe())
fitted = sample.weighting.fit(sample.X)
for call in (lambda: ms.datasets.load_uci("wdbc"), lambda: ms.plot.weights(fitted)):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "pip install pandas" in done.stdout
    assert "pip install matplotlib" in done.stdout


@pytest.mark.parametrize(
    ("target", "mean", "covariance"),
    [("moved", [1.5, 1.5], [[1.5, 0.8], [0.8, 1.5]]), ("wider", [0, 0], [[4, 0], [0, 4]])],
)
def test_shifted_gaussians_follow_their_documented_densities(target, mean, covariance):
    sample = shifted_gaussians(target, n_source=40_000, n_target=40_000, label_noise=0.2)
    source = stats.multivariate_normal([0, 0], [[1.5, -0.8], [-0.8, 1.5]])
    theirs = stats.multivariate_normal(mean, covariance)
    for X, y, density in ((sample.X, sample.y, source), (sample.X_target, sample.y_target, theirs)):
        assert_allclose(X.mean(axis=0), density.mean, atol=0.04)
        assert_allclose(np.cov(X.T), density.cov, atol=0.1)
        assert np.mean(y != (3 * X[:, 0] + X[:, 1] > 0)) == pytest.approx(0.2, abs=0.01)
    rows = np.array([[0.0, 0.0], [1.0, 2.0]])
    ratio = sample.weighting.fit(sample.X).source_over_target(rows)
    assert_allclose(ratio, source.pdf(rows) / theirs.pdf(rows))


def test_noisy_gaussians_follow_the_paper():
    sample = noisy_gaussians(10_000, n_per_class=20_000)
    clean, noisy = slice(40_000), slice(40_000, None)
    parts = [
        (sample.X[clean], sample.y[clean], 20_000),
        (sample.X_target, sample.y_target, 20_000),
        (sample.X[noisy], -sample.y[noisy], 10_000),
    ]
    for (X, y, count), (label, mean, deviation) in itertools.product(
        parts, [(1, 0, 0.5), (-1, 3, 2)]
    ):
        assert np.sum(y == label) == count
        assert_allclose(X[y == label].mean(axis=0), mean, atol=0.04 * deviation)
        assert_allclose(X[y == label].std(axis=0), deviation, rtol=0.03)
    expected = (stats.norm.pdf(1, 0, 0.5) ** 2 + stats.norm.pdf(1, 3, 2) ** 2) / 2
    assert sample.weighting.target.logpdf([[1, 1]]) == pytest.approx(np.log(expected))
    assert_allclose(sample.weighting.fit(sample.X).importance_weights_, 1)


def test_more_noise_only_adds_rows():
    fewer, more = noisy_gaussians(10), noisy_gaussians(50)
    assert_array_equal(fewer.X, more.X[:1020])
    assert_array_equal(fewer.X_target, more.X_target)
    assert not np.array_equal(fewer.X, noisy_gaussians(10, random_state=1).X)


def test_tic_tac_toe_has_the_known_counts_of_final_boards(boards):
    X, y = boards
    assert len(np.unique(X, axis=0)) == len(X) == 958
    squares = X.reshape(-1, 3, 3)

    def has_line(player):
        own = squares == player
        diagonals = own.diagonal(0, 1, 2).all(1) | own[:, ::-1].diagonal(0, 1, 2).all(1)
        return own.all(1).any(1) | own.all(2).any(1) | diagonals

    assert_array_equal(y == "positive", has_line("x"))
    assert (has_line("x").sum(), has_line("o").sum()) == (626, 316)


@pytest.mark.parametrize("biased_target", [False, True])
def test_biased_sample_takes_distinct_rows_with_their_labels(boards, biased_target):
    X, y = boards
    sample = biased_sample(X, y, biased_target=biased_target)
    assert (len(sample.X), len(sample.X_target)) == (100, 100 if biased_target else 479)
    truth = dict(zip(map(tuple, X), y, strict=True))
    rows = [tuple(row) for row in np.vstack([sample.X, sample.X_target])]
    assert len(set(rows)) == len(rows)
    assert [truth[row] for row in rows] == [*sample.y, *sample.y_target]


def test_the_source_depends_on_the_seed_but_not_on_labels_or_target(boards):
    X, y = boards
    source = biased_sample(X, y).X
    assert_array_equal(source, biased_sample(X, y[::-1], biased_target=True, n_target=7).X)
    assert not np.array_equal(source, biased_sample(X, y, random_state=1).X)


def test_rows_are_drawn_in_proportion_to_their_density():
    grid = np.array(list(itertools.product(range(3), range(2))))
    X = np.tile(grid, (40_000, 1))
    sample = biased_sample(
        X, np.arange(len(X)) % 2, n_source=1000, biased_target=True, known_share=1
    )
    chances = []
    for rows, density in (
        (sample.X, sample.weighting.source),
        (sample.X_target, sample.weighting.target),
    ):
        chances.append(np.exp(density.logpdf(grid)))
        counts = np.bincount(2 * rows[:, 0] + rows[:, 1], minlength=6)
        assert stats.chisquare(counts, 1000 * chances[-1]).pvalue > 0.001
    assert np.abs(chances[0] - chances[1]).max() > 0.05


def test_the_chances_are_uniform_on_the_simplex():
    X, y = np.arange(12)[:, None] % 3, np.arange(12) % 2
    samples = (biased_sample(X, y, n_source=1, known_share=1, random_state=i) for i in range(400))
    first = [np.exp(sample.weighting.source.logpdf([[0]]))[0] for sample in samples]
    assert stats.kstest(first, stats.beta(1, 2).cdf).pvalue > 0.001


@pytest.mark.parametrize("biased_target", [False, True])
def test_the_ratio_is_that_of_appendix_c(biased_target):
    X, y = np.arange(600)[:, None] % 3, np.arange(600) % 2
    levels = np.arange(3)[:, None]
    drawn = biased_sample(X, y, biased_target=biased_target, known_share=1).weighting
    sample = biased_sample(X, y, biased_target=biased_target)
    source = (np.exp(drawn.source.logpdf(levels)) + (levels == sample.X.T).mean(axis=1)) / 2
    target = (levels == sample.X_target.T).mean(axis=1)
    if biased_target:
        target = (np.exp(drawn.target.logpdf(levels)) + target) / 2
    ratio = sample.weighting.fit(sample.X).source_over_target(levels)
    assert_allclose(ratio, np.clip(source / target, 1e-4, 1))


def test_every_kind_of_table_gets_the_same_draw_in_its_own_type():
    X = np.random.default_rng(0).integers(3, size=(300, 4))
    y, names = np.arange(300) % 2, list("abcd")
    expected = biased_sample(X, y).X
    for table, cells in (
        (pd.DataFrame(X, columns=names, index=np.arange(300)[::-1]), lambda t: t.to_numpy()),
        (pl.DataFrame(X, schema=names, orient="row"), lambda t: t.to_numpy()),
        (sp.csr_array(X), lambda t: t.toarray()),
        (X.astype(str), lambda t: t.astype(int)),
    ):
        source = biased_sample(table, y).X
        assert type(source) is type(table)
        assert_array_equal(cells(source), expected)


def test_numbers_are_binned_and_missing_cells_are_a_level():
    values = np.append(np.arange(400.0), np.full(100, np.nan))
    X = pd.DataFrame({"size": values, "kind": np.resize(np.array(["a", "b", None]), 500)})
    sample = biased_sample(X, np.arange(500) % 2, max_levels=4)
    target, cells = sample.weighting.target, sample.X_target
    probes = pd.DataFrame({"size": [100, 199, np.nan, 0], "kind": ["a", "a", None, "new"]})
    second = cells["size"].between(100, 199).mean() * (cells["kind"] == "a").mean()
    missing = cells["size"].isna().mean() * cells["kind"].isna().mean()
    assert_allclose(np.exp(target.logpdf(probes)), [second, second, missing, 0])
    spec = ms.Spec([ms.Match(ms.Linear(), within=ms.Ridge(0.1))], weighting=sample.weighting)
    assert spec.compile(sample.X, sample.y, X_target=cells).solve().certificate.certified


def test_a_wide_table_does_not_underflow():
    X = np.random.default_rng(0).integers(10, size=(60, 500))
    sample = biased_sample(X, np.arange(60) % 2, n_source=5)
    assert np.isfinite(sample.weighting.source.logpdf(X)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: biased_sample(X, y, n_source=480), "n_source is 480.*479 rows"),
        (lambda X, y: biased_sample(X, y, n_target=0), "n_target must be"),
        (lambda X, y: biased_sample(X, y, known_share=2), "known_share"),
        (lambda X, y: biased_sample(X, y[1:]), "958 rows but y has 957"),
        (lambda X, y: biased_sample(X, y, random_state="a"), "random_state"),
        (lambda X, y: shifted_gaussians("narrow"), "'moved', 'wider'"),
        (lambda X, y: shifted_gaussians(label_noise=2), "label_noise"),
        (lambda X, y: noisy_gaussians(-1), "n_noisy"),
        (lambda X, y: load_uci("iris"), "no table 'iris'.*'mushroom'"),
        (lambda X, y: load_uci("wine_quality"), "Pass a folder"),
        (lambda X, y: load_uci("car"), "no network.*Pass a folder that holds car.csv"),
    ],
)
def test_bad_requests_name_their_cause(boards, call, message):
    with pytest.raises(ms.MaxentShiftError, match=message):
        call(*boards)


def test_two_tables_need_no_folder(boards):
    X, y = load_uci("wdbc")
    assert X.shape == (569, 30)
    assert np.sum(y == "malignant") == 212
    assert X["mean_radius"][y == "malignant"].mean() > X["mean_radius"][y == "benign"].mean()
    X, y = load_uci("tic_tac_toe")
    assert_array_equal(X["middle-middle"], boards[0][:, 4])
    assert_array_equal(y, boards[1])


def heart_csv(n_rows=270, last="2"):
    lines = [",".join([*(f"c{i}" for i in range(13)), "disease"])]
    lines += [",".join([str(i), "?" if i == 3 else "0.5", *"0" * 11, "1"]) for i in range(n_rows)]
    return "\n".join(lines)[:-1] + last


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz"])
@pytest.mark.parametrize("last", ["2", "present"])
def test_a_folder_is_read_in_either_spelling(tmp_path, suffix, last):
    text = heart_csv(last=last).encode()
    (tmp_path / f"statlog_heart{suffix}").write_bytes(
        gzip.compress(text) if suffix.endswith("gz") else text
    )
    X, y = load_uci("statlog_heart", str(tmp_path))
    assert_array_equal(X["c0"], np.arange(270))
    assert_array_equal(np.flatnonzero(X["c1"].isna()), [3])
    assert X.shape == (270, 13)
    assert y.tolist() == ["absent"] * 269 + ["present"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no statlog_heart.csv"),
        ("", "is empty"),
        (heart_csv().replace(",", " "), "0 columns"),
        (heart_csv(last="7"), "labels '7'"),
    ],
    ids=["absent", "empty", "spaces", "labels"],
)
def test_a_wrong_file_is_refused(tmp_path, text, message):
    if text is not None:
        (tmp_path / "statlog_heart.csv").write_text(text)
    with pytest.raises(ms.DataError, match=message):
        load_uci("statlog_heart", tmp_path)


def test_a_short_file_warns(tmp_path):
    (tmp_path / "statlog_heart.csv").write_text(heart_csv(269))
    with pytest.warns(ms.ShiftWarning, match="269 rows, where the whole table has 270"):
        load_uci("statlog_heart", tmp_path)


def test_openml_is_asked_by_id_and_its_labels_are_spelled_out(monkeypatch):
    frame, requests = pd.DataFrame(np.full((8124, 22), "x")).astype("category"), []

    def fetch(**options):
        requests.append(options)
        return frame, pd.Series(["e", "p"] * 4062, dtype="category")

    monkeypatch.setattr(sklearn.datasets, "fetch_openml", fetch)
    X, y = load_uci("mushroom")
    assert requests == [{"data_id": 24, "as_frame": True, "return_X_y": True}]
    assert X.equals(frame)
    assert y[:2].tolist() == ["edible", "poisonous"]
    with pytest.raises(ms.DataError, match="OpenML's copy of car has 22 columns"):
        load_uci("car")
