"""An audit in plain words, and as one page of HTML whose pictures are bars in CSS."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from .._base.printing import _as_literal
from .._estimates.estimate import Estimate
from .._samples.encoder import display_name
from .shift import Shift

_MOST_COLUMNS, _MOST_CELLS, _MOST_NAMED = 6, 8, 3
_SCORES = {
    "accuracy": ("Accuracy", "The share of cases that it gets right."),
    "log_loss": ("Log loss", "How far off its probabilities are. Lower is better."),
    "precision": ("Precision", "Of the cases that it calls “{}”, the share that are."),
    "recall": ("Recall", "Of the cases that are “{}”, the share that it finds."),
    "roc_auc": ("ROC AUC", "How often it ranks a case of “{}” above one that is not."),
    "rmse": ("Root mean squared error", "Its typical error, where large ones count most."),
    "mae": ("Mean absolute error", "Its average error."),
}
_LOSSES = ("log_loss", "rmse", "mae")
_STYLE = """
.ms-audit{max-width:52em;margin:auto;padding:1em;font:16px/1.45 system-ui,sans-serif;
 color:#1c2430;background:#fff;overflow-wrap:anywhere}
.ms-audit h2{margin:1.6em 0 .4em}.ms-audit h3{margin:0;font-size:1em}.ms-audit p{margin:.4em 0}
.ms-audit h1{font-size:1.6em;line-height:1.2}.ms-audit small{color:#55606e}
.ms-audit .box{padding:.6em 1em;margin:1em 0;background:#eef4fb;border-left:5px solid #1f63b5}
.ms-audit .doubt{background:#fff4e0;border-color:#b56a00}
.ms-audit .cards{display:grid;gap:1.2em 2.5em;margin-top:1em;
 grid-template-columns:repeat(auto-fill,minmax(min(20em,100%),1fr))}
.ms-audit .row{display:flex;justify-content:space-between;gap:1em;margin-top:.4em;font-size:.9em}
.ms-audit .row span+span{flex:none}
.ms-audit .track{position:relative;height:16px;background:#f0f2f5;print-color-adjust:exact}
.ms-audit .track i{position:absolute;top:0;height:100%;min-width:3px}
.ms-audit .old{background:#7b8594}.ms-audit .new{background:#1f63b5}
.ms-audit .range{background:#b4d0f2}.ms-audit .lacking{background:#b56a00}
.ms-audit .whole i{min-width:0}.ms-audit .pair i{height:50%;min-width:0}
.ms-audit .pair .new{top:50%}
"""


def _shown(name: str, value: float) -> str:
    if not np.isfinite(value):
        return "unknown"
    if name in _LOSSES or name == "roc_auc":
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return f"{value:.1%}"


def _groups(estimate: Estimate) -> Iterator[tuple[Any, ...]]:
    figures = (estimate.value, estimate.lower, estimate.upper, estimate.unweighted)
    return zip(estimate.names, *map(np.atleast_1d, figures), strict=True)


def _few(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    *most, last = [*names[:_MOST_NAMED], f"{more} more"] if more > 0 else names
    return f"{', '.join(most)} and {last}" if most else last


def _moved(shift: Shift, level: float) -> list[int]:
    return [int(i) for i in np.flatnonzero(shift.p_values < 1 - level) if shift.p_value < 1 - level]


def verdict(scores: dict[str, Estimate], shift: Shift) -> list[str]:
    """Sentences on the model, and then on the population."""
    name, first = next(iter(scores.items()))
    changes: dict[str, list[str]] = {"worse": [], "better": []}
    for score, estimate in scores.items():
        is_trusted = ~np.atleast_1d(estimate.poor_overlap)
        for group, _, lower, upper, source in compress(_groups(estimate), is_trusted):
            if source < lower or source > upper:
                way = "worse" if (source < lower) == (score in _LOSSES) else "better"
                title = _SCORES[score][0] if score == "roc_auc" else _SCORES[score][0].lower()
                changes[way].append(title + f" for {group}" * (group != "all"))
    said = [f"Expect the model to do {way} on {_few(own)}." for way, own in changes.items() if own]
    said = said or ["No score is clearly better or worse in the new population."]
    if any(np.any(each.poor_overlap) for each in scores.values()):
        said.insert(
            0, "The labelled rows cover the new population too thinly to trust every figure."
        )
    if first.names == ("all",):
        value, lower, upper, source = (_shown(name, each) for each in next(_groups(first))[1:])
        said.append(
            f"Its {_SCORES[name][0].lower()} should be about {value} (from {lower} to {upper}), "
            f"against {source} on the labelled rows."
        )
    if shift.p_value >= 1 - first.level:
        return [*said, "The two samples show no clear difference."]
    names = [display_name(shift.columns[i]) for i in _moved(shift, first.level)]
    where = f"most of all in {_few(names)}" if names else "though no single column shows it"
    return [*said, f"The population has moved, {where}."]


def _track(bars: Sequence[tuple[str, float, float]], kind: str = "") -> str:
    """Each bar has a class, and its ends as shares of the width."""
    ends = [(name, max(a, 0), min(b, 1)) for name, a, b in bars if not np.isnan(a + b)]
    marks = (f'<i class="{n}" style="left:{a:.1%};width:{b - a:.1%}"></i>' for n, a, b in ends)
    return f'<div class="track {kind}" aria-hidden="true">{"".join(marks)}</div>'


def _row(left: str, right: str) -> str:
    return f'<div class="row"><span>{_as_literal(left)}</span><span>{right}</span></div>'


def _card(title: str, about: str, rows: Sequence[str]) -> str:
    title, about = _as_literal(title), _as_literal(about)
    return f"<div><h3>{title}</h3><small>{about}</small>{''.join(rows)}</div>"


def _score_card(name: str, estimate: Estimate, pos_label: Any) -> str:
    figures = np.array([each[1:] for each in _groups(estimate)])
    top = 1.1 * figures[np.isfinite(figures)].max(initial=1e-300) if name in _LOSSES else 1.0
    rows = []
    for group, own in zip(estimate.names, figures, strict=True):
        value, lower, upper, source = (_shown(name, each) for each in own)
        label = f"{group}: " * (group != "all") + f"was {source}"
        at, low, high, was = own / top
        rows.append(_row(label, f"<b>{value}</b> ({lower} to {upper})"))
        rows.append(_track([("range", low, high), ("old", was, was), ("new", at, at)]))
    return _card(_SCORES[name][0], _SCORES[name][1].format(pos_label), rows)


def _column_card(shift: Shift, place: int) -> str:
    cells = shift.cells[place]
    shown = sorted(cells, key=lambda cell: -abs(cells[cell][0] - cells[cell][1]))[:_MOST_CELLS]
    top = max(max(cells[cell]) for cell in shown)
    rows = [
        _row(cell, f"{old:.0%} → <b>{new:.0%}</b>")
        + _track([("old", 0, old / top), ("new", 0, new / top)], "pair")
        for cell, (old, new) in cells.items()
        if cell in shown
    ]
    return _card(
        display_name(shift.columns[place]), f"{shift.moved[place]:.0%} of the rows moved.", rows
    )


def fragment(
    scores: dict[str, Estimate], shift: Shift, pos_label: Any, notes: Sequence[str]
) -> str:
    first = next(iter(scores.values()))
    lead, *rest = map(_as_literal, verdict(scores, shift))
    doubts = "".join(f'<p class="box doubt">{_as_literal(note)}</p>' for note in notes)
    cards = "".join(_score_card(*each, pos_label) for each in scores.items())
    columns = "".join(_column_card(shift, i) for i in _moved(shift, first.level)[:_MOST_COLUMNS])
    assumed = "that like cases have like outcomes in both populations"
    if first.gamma > 1:
        assumed = f"that like cases have like outcomes, to within a factor of {first.gamma:g}"
    p_value = "&lt; 0.001" if shift.p_value < 0.001 else f"= {shift.p_value:.2g}"
    matched = 1 - shift.unmatched
    return f"""<div class="ms-audit"><style>{_STYLE}</style>
<h1>How will the model do on the new population?</h1>
<p><small>The labelled rows must be ones that the model was not trained on. The figures also assume
{assumed}, which only new labels can check.</small></p>
<div class="box"><p><b>{lead}</b></p><p>{" ".join(rest)}</p></div>{doubts}
<h2>Scores</h2>
<p>The blue mark is the estimate for the new population, within its {100 * first.level:g}% interval.
The grey mark is the score on the labelled rows. Each scale starts at 0.</p>
<div class="cards">{cards}</div>
<h2>Overlap</h2>
<p>No labelled row resembles <b>{shift.unmatched:.1%}</b> of the new population. There the scores
are a guess.</p>{_track([("range", 0, matched), ("lacking", matched, 1)], "whole")}
<h2>What moved</h2>
<p>{rest[-1]} The test of no difference gives p {p_value}.
{"Grey bars are the labelled rows, and blue ones the new population." * bool(columns)}</p>
<div class="cards">{columns}</div></div>"""


def document(body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Model audit</title>'
        f'<meta name="viewport" content="width=device-width,initial-scale=1">{body}</html>'
    )
