"""Data to try the library on: synthetic shifts, biased draws from any table, and UCI tables."""

from ._biased import biased_sample
from ._gaussians import noisy_gaussians, shifted_gaussians
from ._sample import ShiftedSample
from ._tic_tac_toe import tic_tac_toe
from ._uci import load_uci

__all__ = [
    "ShiftedSample",
    "biased_sample",
    "load_uci",
    "noisy_gaussians",
    "shifted_gaussians",
    "tic_tac_toe",
]
