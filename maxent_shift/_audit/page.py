"""An audit in plain words, and as one page of HTML whose pictures are bars in CSS."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.printing import as_literal
from .._constraints.groups import Where
from .._estimates.estimate import Estimate
from .._estimates.scores import LOSSES
from .._samples.encoder import display_name
from .shift import Shift

_MOST_COLUMNS, _MOST_CELLS, _MOST_NAMED, _LONGEST_NAME = 6, 8, 3, 60
_SCORES = {
    "accuracy": ("Accuracy", "The share of cases that it gets right."),
    "log_loss": ("Log loss", "How far off its probabilities are. Lower is better."),
    "precision": ("Precision", "Of the cases that it calls “{}”, the share that are."),
    "recall": ("Recall", "Of the cases that are “{}”, the share that it finds."),
    "roc_auc": ("ROC AUC", "How often it ranks a case of “{}” above one that is not."),
    "rmse": ("Root mean squared error", "Its typical error, where large ones count most."),
    "mae": ("Mean absolute error", "Its average error."),
}
_STYLE = """
.ms-audit{max-width:52em;margin:auto;padding:1em;font:16px/1.45 system-ui,sans-serif;
 color:#1c2430;background:#fff;overflow-wrap:anywhere}
.ms-audit h2{margin:1.6em 0 .4em}.ms-audit h3{margin:0;font-size:1em}.ms-audit p{margin:.4em 0}
.ms-audit h1{font-size:1.6em;line-height:1.2}.ms-audit small{color:#55606e}
.ms-audit .box{padding:.6em 1em;margin:1em 0;background:#eef4fb;border-left:5px solid #1f63b5}
.ms-audit .doubt{background:#fff4e0;border-color:#b56a00}
.ms-audit .cards{display:grid;gap:1.2em 2.5em;margin-top:1em;
 grid-template-columns:repeat(auto-fill,minmax(min(20em,100%),1fr))}
.ms-audit .row{display:flex;flex-wrap:wrap;justify-content:space-between;gap:0 1em;
 margin-top:.4em;font-size:.9em}
.ms-audit .worse{color:#b3261e}.ms-audit .better{color:#1b6e3c}
.ms-audit .unreliable{color:#8f5400}.ms-audit .name{margin:.8em 0 -.4em;font-size:.9em}
.ms-audit .track{position:relative;height:16px;background:#f0f2f5;print-color-adjust:exact;
 border-right:3px solid #f0f2f5}
.ms-audit .track i{position:absolute;top:0;height:100%;min-width:3px}
.ms-audit .old{background:#7b8594}.ms-audit .new{background:#1f63b5}
.ms-audit .range{background:#b4d0f2}.ms-audit .lacking{background:#b56a00}
.ms-audit .whole i{min-width:0}.ms-audit .pair i{height:50%;min-width:0}
.ms-audit .pair .new{top:50%}
"""


def _shown(name: str, value: float) -> str:
    if not np.isfinite(value):
        return "unknown"
    if name in LOSSES or name == "roc_auc":
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return f"{value:.1%}"


class _Finding(NamedTuple):
    """One score in one group, whose name is empty without `by`."""

    group: str
    figures: tuple[float, ...]  # the estimate, its interval's ends, and the plain figure
    change: str  # "worse", "better", "unreliable" or empty


def _findings(score: str, estimate: Estimate) -> Iterator[_Finding]:
    fields = estimate.value, estimate.lower, estimate.upper, estimate.unweighted
    table = np.column_stack([*fields, estimate.effective_sample_size, estimate.poor_overlap])
    for group, row in zip(estimate.names, table, strict=True):
        value, lower, upper, source, size, is_poor = row
        change = "unreliable" if is_poor else ""
        # Hardly any interval holds a share of 0 or 1, so such a figure gives way by half a row.
        slack = 0.5 / size if size and score not in LOSSES and source in (0, 1) else 0.0
        if not is_poor and (source < lower - slack or source > upper + slack):
            change = "worse" if (source < lower) == (score in LOSSES) else "better"
        yield _Finding(_short(group) * (group != "all"), (value, lower, upper, source), change)


def _short(name: str) -> str:
    """Both ends stay, since a group's name ends with its level."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def _few(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    *most, last = [*names[:_MOST_NAMED], f"{more} more"] if more > 0 else names
    return f"{', '.join(most)} and {last}" if most else last


def _moved(shift: Shift, level: float) -> list[int]:
    return [int(i) for i in np.flatnonzero(shift.p_values < 1 - level) if shift.p_value < 1 - level]


def verdict(scores: dict[str, Estimate], shift: Shift, where: Where) -> tuple[str, ...]:
    """Sentences on the model, and last one on the population."""
    named: dict[str, list[str]] = {"worse": [], "better": [], "unreliable": [], "": []}
    for score, estimate in scores.items():
        title = _SCORES[score][0] if score == "roc_auc" else _SCORES[score][0].lower()
        for group, _, change in _findings(score, estimate):
            named[change].append(f"{title} for {group}" if group else title)
    ways = [f"{way} on {_few(named[way])}" for way in ("worse", "better") if named[way]]
    if ways:
        said = [f"Expect the model to do {', and '.join(ways)}."]
    elif named[""]:
        said = [f"No {'reliable ' * bool(named['unreliable'])}score is clearly better or worse."]
    else:
        said = ["The labelled rows cannot tell how the model will do."]
    name, first = next(iter(scores.items()))
    if not (headline := next(_findings(name, first))).group and headline.change != "unreliable":
        value, lower, upper, source = (_shown(name, each) for each in headline.figures)
        said.append(
            f"Its {_SCORES[name][0].lower()} should be about {value} (from {lower} to {upper}), "
            f"against {source} on the labelled rows."
        )
    if named["unreliable"] and (ways or named[""]):
        said.append(f"There are too few suitable labels to judge {_few(named['unreliable'])}.")
    if where is not None:
        part = _short(str(dict(where))) if isinstance(where, Mapping) else "a function"
        said.append(f"These scores are only for the rows selected by {part}.")
    if shift.p_value >= 1 - first.level:
        return *said, "The two samples show no clear difference."
    names = [_short(display_name(shift.columns[i])) for i in _moved(shift, first.level)]
    place = f"most of all in {_few(names)}" if names else "though no single column shows it"
    return *said, f"The population has moved, {place}."


def _track(bars: Sequence[tuple[str, float, float]], kind: str = "") -> str:
    """Each bar has a class, and its ends as shares of the width."""
    ends = [(name, max(a, 0), min(b, 1)) for name, a, b in bars if not np.isnan(a + b)]
    marks = (f'<i class="{n}" style="left:{a:.1%};width:{b - a:.1%}"></i>' for n, a, b in ends)
    return f'<div class="track {kind}" aria-hidden="true">{"".join(marks)}</div>'


def _row(left: str, right: str, change: str = "") -> str:
    tag = f' · <b class="{change}">{change}</b>' * bool(change)
    return f'<div class="row"><span>{as_literal(left)}{tag}</span><span>{right}</span></div>'


def _card(title: str, about: str, rows: Sequence[str]) -> str:
    title, about = as_literal(title), as_literal(about)
    return f"<div><h3>{title}</h3><small>{about}</small>{''.join(rows)}</div>"


def _score_card(name: str, estimate: Estimate, pos_label: Any) -> str:
    findings, rows = list(_findings(name, estimate)), []
    every = np.array([each.figures for each in findings])
    top = 1.1 * every[np.isfinite(every)].max(initial=1e-300) if name in LOSSES else 1.0
    for group, figures, change in findings:
        value, lower, upper, source = (_shown(name, each) for each in figures)
        at, low, high, was = np.divide(figures, top)
        rows += [
            f'<p class="name">{as_literal(group)}</p>' * bool(group),
            _row(f"was {source}", f"<b>{value}</b> ({lower} to {upper})", change),
            _track([("range", low, high), ("old", was, was), ("new", at, at)]),
        ]
    return _card(_SCORES[name][0], _SCORES[name][1].format(_short(str(pos_label))), rows)


def _column_card(shift: Shift, place: int) -> str:
    cells = shift.cells[place]
    shown = sorted(cells, key=lambda cell: -abs(cells[cell][0] - cells[cell][1]))[:_MOST_CELLS]
    top = max(max(cells[cell]) for cell in shown)
    rows = [
        _row(_short(cell), f"{old:.0%} → <b>{new:.0%}</b>")
        + _track([("old", 0, old / top), ("new", 0, new / top)], "pair")
        for cell, (old, new) in cells.items()
        if cell in shown
    ]
    title = _short(display_name(shift.columns[place]))
    return _card(title, f"{shift.moved[place]:.0%} of the rows moved.", rows)


def fragment(
    said: Sequence[str],
    scores: dict[str, Estimate],
    shift: Shift,
    pos_label: Any,
    notes: Sequence[str],
) -> str:
    first = next(iter(scores.values()))
    lead, *rest = map(as_literal, said)
    doubts = "".join(f'<p class="box doubt">{as_literal(note)}</p>' for note in notes)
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
<p><b>{shift.unmatched:.1%}</b> of the new population is unlike any labelled row. For that part
the scores are a guess.</p>{_track([("range", 0, matched), ("lacking", matched, 1)], "whole")}
<h2>What moved</h2>
<p>{rest[-1]} The test of no difference gives p {p_value}.
{"Grey bars are the labelled rows, and blue ones the new population." * bool(columns)}</p>
<div class="cards">{columns}</div></div>"""


def document(body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Model audit</title>'
        f'<meta name="viewport" content="width=device-width,initial-scale=1">{body}</html>'
    )
