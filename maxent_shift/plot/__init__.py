"""Pictures of predictions, weights and solutions.

Drawing needs matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from ._calibration import calibration
from ._map import probability_map
from ._solutions import moments, path, primal_dual
from ._weights import balance, overlap, weights

__all__ = [
    "balance",
    "calibration",
    "moments",
    "overlap",
    "path",
    "primal_dual",
    "probability_map",
    "weights",
]
