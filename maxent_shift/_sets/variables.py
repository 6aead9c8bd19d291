"""Variables that carry more than cvxpy's. This file loads cvxpy, so import it where it is used."""

from typing import Any

import cvxpy as cp


class Residual(cp.Variable):
    """What `BaseSet.constraints` gets. A built-in set that is handed it finds the layout there."""

    def __init__(self, layout: Any) -> None:
        super().__init__(layout.size, name="residual")
        self.layout = layout


class Payment(cp.Variable):
    """In `cost <= Payment()`, marks a cost that the primal pays.

    So a `Ridge`'s payment travels with its constraints, into a subclass or a `Convex`.
    """

    def __init__(self, owner: Any) -> None:
        super().__init__()
        self.owner = owner
