"""Pictures of predictions, weights and solutions.

Drawing needs matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from ._convergence import convergence
from ._intervals import intervals
from ._map import probability_map
from ._probabilities import calibration, primal_dual
from ._solutions import moments, path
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
    "weights",
]
