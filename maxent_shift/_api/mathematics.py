"""A compiled problem as formulas, in plain text and in LaTeX."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .._compile.stages import Stage
from .._compile.statements import Statement
from .._populations import RatioPower
from .._program.program import Program, Term
from .._sets.numeric import as_latex, number

_WIDTH, _SHOWN_MOMENTS = 82, 4
_Line = tuple[str, str]  # a heading, and a formula or some words
# KaTeX and MathJax disagree on escapes inside \text, and agree on these outside it.
_SPECIAL = {sign: "\\" + sign for sign in "_%&#${}"} | {
    "\\": r"\backslash",
    "^": r"\hat{\ }",
    "~": r"\sim",
    "<": "<",
    ">": ">",
    "|": "|",
}
_LATEX = {
    r"\bsum_": r"\\sum_",
    r"\b(log|exp|rho|mu|int)(?![a-z])": r"\\\1",
    r"\bKL\((\w+) \|\| ": r"\\operatorname{KL}(\1 \\,\\Vert\\, ",
    r"\bp_iy\b": "p_{iy}",
    r" \. ": r" \\cdot ",
    r" \| ": r" \\mid ",
    r"\^([\d.]+)": r"^{\1}",
}


@dataclass(frozen=True, repr=False)
class Mathematics:
    """The primal and the dual of each stage. It prints as text, and a notebook typesets it.

    Attributes:
        text: The formulas in plain text.
        latex: The same as one `aligned` environment.
    """

    text: str
    latex: str

    def __repr__(self) -> str:
        return self.text

    def _repr_latex_(self) -> str:
        return f"$${self.latex}$$"


class _Text:
    """A way to write. Formulas are given in plain text, with @ where a constraint's name goes."""

    is_latex = False

    def subscript(self, name: str) -> str:
        return f"[{name}]"

    def formula(self, text: str, name: str = "") -> str:
        return text.replace("@", self.subscript(name))

    def words(self, text: str) -> str:
        return text

    def page(self, lines: Sequence[_Line]) -> str:
        return "\n".join(f"{heading:<14}{body}".rstrip() for heading, body in lines)


class _Latex(_Text):
    is_latex = True

    def subscript(self, name: str) -> str:
        return f"_{{{self.words(name)}}}"

    def formula(self, text: str, name: str = "") -> str:
        for pattern, replacement in _LATEX.items():
            text = re.sub(pattern, replacement, text)
        return super().formula(as_latex(text), name)

    def words(self, text: str) -> str:
        plain = "".join(sign if sign.isprintable() else " " for sign in text)
        runs = filter(None, re.split(f"([{re.escape(''.join(_SPECIAL))}])", plain))
        return "".join(f"{{{_SPECIAL[r]}}}" if r in _SPECIAL else rf"\text{{{r}}}" for r in runs)

    def page(self, lines: Sequence[_Line]) -> str:
        rows = (
            rf"& \text{'' if head.startswith(' ') else 'bf'}{{{head.strip()}}} && {body}"
            for head, body in lines
        )
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def mathematics_of(stages: Sequence[Stage], programs: Sequence[Program]) -> Mathematics:
    def page(write: _Text) -> str:
        lines: list[_Line] = []
        for place, (stage, program) in enumerate(zip(stages, programs, strict=True), start=1):
            step = f", as stage {place} of {len(stages)}" * (len(stages) > 1)
            rows = f"on {program.rows.n_rows:,} {stage.sample.name} rows{step}"
            lines += [("", ""), *_headed("Primal", _prose(write, rows))]
            lines += _programs(write, stage, program)
            lines += _headed("Symbols", list(_symbols(write, stage, program)))
        return write.page(lines[1:])

    return Mathematics(page(_Text()), page(_Latex()))


def _programs(write: _Text, stage: Stage, program: Program) -> list[_Line]:
    row, say = program.first_row().formulas(stage.prior_name is not None), write.formula
    gains, costs, limits = [say(row.gain)], [say(row.cost)], list(map(say, row.limits))
    domains: list[str] = []
    logits: list[str] = []
    for statement, term in zip(stage.statements, program.terms, strict=True):
        name = term.name
        own = term.set.formulas().written(write.subscript(name), latex=write.is_latex)
        rho, mass = _rho(statement), " / m@" * bool(_masses(statement))
        moment = f"sum_i t_i {rho.replace('(x)', '(x_i)')}{row.mean}{mass}"
        gains += [f"- {own.payment}"] if own.payment else []
        limits += filter(None, [say(f"e@ = {moment} - c@", name), own.limit])
        costs.append(say("- theta@ . c@", name) + f" + {own.dual_term}" * bool(own.dual_term))
        domains += filter(None, [own.domain])
        lead = "+" if logits else "z(x, y) ="
        logits.append(say(f"{lead} {rho}theta@ . f@(x, y){mass}", name))
    return [
        *_headed("  maximise", gains),
        *_headed("  subject to", limits),
        ("Dual", ""),
        *_headed("  minimise", costs),
        *_headed("  subject to", domains),
        *_headed("  where", logits),
    ]


def _rho(statement: Statement) -> str:
    """The population's density over the target's, as a factor."""
    population = statement.fitted.population
    if not isinstance(population, RatioPower):
        return "rho@(x) "
    return {0.0: "", 1.0: "r(x) "}.get(population.exponent, f"r(x)^{population.exponent:.4g} ")


def _masses(statement: Statement) -> str:
    """What turns the constraint's sums into means, unless they are means already."""
    masses = statement.fitted.group_masses
    return "" if masses is None or np.allclose(masses, 1, 0, 1e-12) else number(masses)


def _symbols(write: _Text, stage: Stage, program: Program) -> Iterator[str]:
    sample, powers = stage.sample, [_rho(statement) for statement in stage.statements]
    count, reads_ratio = sample.table.n_rows, any(rho.startswith("r(") for rho in powers)
    has_all_rows = not sample.table.is_chunked
    if has_all_rows and np.allclose(sample.mass * count, 1, 0, 1e-12):
        yield write.formula(f"t_i = 1 / {count}")
    elif has_all_rows and sample.labels is not None and np.ptp(sample.counts) == 0:
        yield write.formula(f"t_i = 1 / ({count} r(x_i))")
        reads_ratio = True
    else:
        total = number(program.totals.mass)
        yield from _prose(write, f" is the row's mass in the target. They sum to {total}", "t_i")
    if reads_ratio:
        yield from _prose(write, f" is source over target, by {sample.ratio.scheme}", "r")
    if any(rho.startswith("rho") for rho in powers):
        yield from _prose(write, " is a constraint's population over the target", "rho")
    if stage.prior_name is not None:
        yield from _prose(write, f" is the prior: {stage.prior_name}", "q")
    for sentence in program.first_row().formulas(stage.prior_name is not None).symbols:
        yield from _prose(write, sentence)
    for statement, term in zip(stage.statements, program.terms, strict=True):
        yield from _constraint(write, stage, statement, term)


def _constraint(write: _Text, stage: Stage, statement: Statement, term: Term) -> Iterator[str]:
    name, names = term.name, statement.fitted.moment_names(stage.outcome)
    more = f", and {len(names) - _SHOWN_MOMENTS:,} more" * (len(names) > _SHOWN_MOMENTS)
    moved = ", moved to carry it to these rows" * (statement.sample is not stage.sample)
    yield from _prose(write, f"{name}: {statement.description}")
    yield from _prose(write, f"({', '.join(names[:_SHOWN_MOMENTS])}{more})", "f@ = ", name)
    yield from _prose(write, moved, f"c@ = {number(term.centre)}", name)
    if masses := _masses(statement):
        yield from _prose(write, ", the mass that each mean is over", f"m@ = {masses}", name)
    if note := term.set.formulas().note:
        yield from _prose(write, note)


def _prose(write: _Text, text: str, formula: str = "", name: str = "") -> list[str]:
    """Words in lines, perhaps after a formula."""
    room = " " * min(len(_Text().formula(formula, name)), _WIDTH // 2)
    lines = textwrap.wrap(room + text, _WIDTH, break_on_hyphens=False, break_long_words=False)
    first, *rest = lines or [""]
    opening = write.formula(formula, name) + write.words(first.removeprefix(room))
    return [opening, *map(write.words, rest)]


def _headed(heading: str, bodies: Sequence[str]) -> list[_Line]:
    return [(heading * (place == 0), body) for place, body in enumerate(bodies)]
