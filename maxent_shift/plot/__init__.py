"""Pictures of predictions, weights and solutions.

Drawing needs matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from ._hidden import sensitivity, tipping
from ._map import probability_map
from ._predictions import calibration, intervals, primal_dual
from ._solutions import convergence, moments, path
from ._weights import balance, overlap, weights

__all__ = [
    "balance",
    "calibration",
    "convergence",
    "intervals",
    "moments",
    "overlap",
    "path",
    "primal_dual",
    "probability_map",
    "sensitivity",
    "tipping",
    "weights",
]
