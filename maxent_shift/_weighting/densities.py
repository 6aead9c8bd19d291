"""A user's density: any object with `logpdf`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import gaussian_kde

from .._base.arrays import Floats
from .._base.errors import SpecError
from .._base.records import UserObject, record
from .._data.calling import call_user, one_value_a_row
from .._data.table import Table


@record("density")
@dataclass(frozen=True, eq=False)
class Density:
    distribution: UserObject

    @classmethod
    def of(cls, distribution: Any, role: str) -> Density:
        if not hasattr(distribution, "logpdf"):
            raise SpecError(
                f"The {role.replace('_', ' ')} must have a logpdf method, as scipy.stats "
                f"distributions do; got {type(distribution).__name__}. For rows of a population, "
                "use Generalization(sample=rows) or X_target."
            )
        return cls(UserObject(role, distribution))

    def logpdf(self, table: Table) -> Floats:
        distribution = self.distribution.value
        what = f"logpdf of the {self.distribution.role.replace('_', ' ')}"
        if isinstance(distribution, gaussian_kde):
            rows = table.numbers().T  # it alone takes one column for each point
        elif type(distribution).__module__.startswith("scipy."):  # they share no public base
            rows = table.numbers()
        else:
            rows = table.native
        return one_value_a_row(call_user(distribution.logpdf, what, rows), table.n_rows, what)


def log_quotient(above: Floats, below: Floats) -> Floats:
    """The log of a ratio of densities. Where both vanish, the ratio is 0: no evidence."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isneginf(above), -np.inf, above - below)
