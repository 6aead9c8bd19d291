"""Data to try the library on: synthetic shifts, biased draws from any table, and UCI tables."""

from ._samples import ShiftedSample, biased_sample, noisy_gaussians, shifted_gaussians
from ._uci import load_uci, tic_tac_toe

__all__ = [
    "ShiftedSample",
    "biased_sample",
    "load_uci",
    "noisy_gaussians",
    "shifted_gaussians",
    "tic_tac_toe",
]
