"""The printed formulas. The manual's page on the compiler holds one whole."""

import re

import numpy as np
from helpers import Shifted, raw
from hypothesis import given, settings
from hypothesis import strategies as st

import maxent_shift as ms

DATA = Shifted(n=40)
RATE = ms.Expect(ms.Label(1), value=0.4, where={0: (0, None)}, name="rate")


def printed(**options):
    match = ms.Match(raw(), within=ms.Ball(0.3, 1), over=ms.Between(0.25), name="source")
    spec = ms.Spec([match, RATE], weighting=DATA.weighting, **options)
    return str(spec.compile(DATA.X, DATA.y, X_target=DATA.T).math()).split("\n\n")


def test_the_joint_program_carries_the_match_to_the_target_rows():
    first, second = printed()
    assert "t_i = 1 / (40 r(x_i))" in first
    assert "z(x, y) = r(x)^0.75 theta[source] . f[source](x, y)" in first
    assert f"c[source] = [{np.mean(DATA.y * DATA.ratio(DATA.X) ** -0.25):.4g}," in first
    assert "||e[source]||_1 <= 0.3" in second
    assert "0.3 * ||theta[source]||_inf" in second
    assert f"m[rate] = {np.mean(DATA.T[:, 0] >= 0):.4g}," in second
    assert "moved to carry it" in second
    assert "KL" not in first + second


def test_a_prior_and_an_override_are_divergences():
    first, second = printed(prior="source", statements="override")
    for stage in (first, second):
        assert "- sum_i t_i KL(p_i || q_i)" in stage
        assert "log sum_y q(y | x_i) exp z(x_i, y)" in stage
    assert "[source]" not in second
    assert "q is the prior: the solution of the stages before" in second


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.text("e@_%&#${}\\^~<>| \n", min_size=1, max_size=8).filter(lambda name: "__" not in name))
def test_a_name_stays_text(name):
    spec = ms.Spec([ms.Expect(ms.Label(name), value=0.4, name=name)])
    math = spec.compile(X_target=DATA.T, classes=[name, "other"]).math()
    assert f"theta[{name}] . c[{name}]" in math.text
    # Once plain text and single escaped signs are gone, nothing of any name is left.
    bare = re.sub(r"\\text\{[^\\{}$%&#_^~<>]*\}|\{\\[_%&#${}]\}|\{[<>|]\}", "", math.latex)
    bare = re.sub(r"\{\\(backslash|sim|hat\{\\ \})\}", "", bare)
    assert r"- \theta_{} \cdot c_{}" in bare
    assert not set(bare) & set("@%#$~<>")
    assert all(line.count("&") == 3 for line in bare.splitlines()[1:-1])
