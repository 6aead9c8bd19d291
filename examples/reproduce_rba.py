"""Redraw Liu and Ziebart, "Robust Classification Under Sample Selection Bias".

    python examples/reproduce_rba.py                  a few runs, on data that needs no download
    python examples/reproduce_rba.py --data FOLDER    50 runs on all four UCI tables

It needs matplotlib, and pandas for --data. docs/reproductions.md discusses the output.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

from rba_paper import maps, synthetic, uci, uci_report

import maxent_shift as ms

_QUICK_RUNS, _PAPER_RUNS = 4, 50


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="holds mushroom.csv, car.csv and nursery.csv")
    parser.add_argument("--out", type=Path, default=Path("figures"), help="takes the figures")
    parser.add_argument("--runs", type=int, help=f"{_QUICK_RUNS}, or {_PAPER_RUNS} with --data")
    arguments = parser.parse_args()
    runs = arguments.runs
    if runs is None:
        runs = _QUICK_RUNS if arguments.data is None else _PAPER_RUNS
    if runs < 2:
        parser.error("--runs must be at least 2, since an interval needs two runs.")
    try:
        tables = uci.load_tables(arguments.data)
    except (ms.DataError, ImportError) as error:
        parser.error(str(error))

    # These samples are meant to be badly biased. The tables count the fits that went wrong.
    warnings.simplefilter("ignore", ms.ShiftWarning)
    arguments.out.mkdir(parents=True, exist_ok=True)
    maps.draw_all(arguments.out)
    synthetic.print_measures(runs)
    for number, biased_target in ((5, False), (8, True)):
        results = {name: uci.run(table, runs, biased_target) for name, table in tables.items()}
        print(f"\nFigure {number}: {'biased' if biased_target else 'unbiased'} target, {runs} runs")
        uci_report.print_results(results)
        uci_report.draw(results, arguments.out / f"rba-figure-{number}.png")
    print(f"\nThe figures are in {arguments.out}")


if __name__ == "__main__":
    main()
