"""`Samples` where there is only one: rows of the target, with or without labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .borrowed import Borrowed
from .chunked_reading import read_chunked
from .doubts import check_text
from .made_up import MadeUpRows
from .partitions import is_dask
from .reading import read_table
from .samples import Samples, without_codes
from .schema import Schema
from .spelling import Levels
from .table import Table
from .weights import blank_rows, read_target_weights, unwrapped


def labelled_rows(
    table: Table, schema: Schema, weights: Floats, read_y: Callable[..., Any], design: Any = 1.0
) -> Samples:
    """Rows that an earlier `schema` has read, as a source. `read_y(kept)` gives the labels."""
    schema = replace(schema).keep(schema.made_up or MadeUpRows.like(table))
    kept = None if weights.all() else np.flatnonzero(weights)
    source = table if kept is None else table.take(kept)
    weights = weights[weights > 0]
    return Samples(source, weights, read_y(kept), None, schema, table, kept, design=design)


def unlabelled_rows(table: Table, schema: Schema, target_weight: Any, labels: Any) -> Samples:
    """The same as a target. It stands in for the source too, wherever features are fitted."""
    weights = read_target_weights(target_weight, table.n_rows, blank_rows(table, "X_target"))
    return _as_target(table, schema, weights, labels)


def chunked_target(
    X_target: Any, weight: Any, schema: Schema | None, labels: Any, known: Levels = ()
) -> Samples:
    """The same for rows on Dask, which are read here."""
    weight = unwrapped(weight, 0)
    few, schema, _ = read_chunked(X_target, "X_target", schema, known, survey_weights=weight)
    return _as_target(few.table, schema, few.weights, labels)


def _as_target(table: Table, schema: Schema, weights: Floats, labels: Any) -> Samples:
    samples = labelled_rows(table, schema, weights, lambda _: labels)
    return replace(samples, target=samples.source, target_design=samples.weights)


def read_target_alone(X_target: Any, target_weight: Any, labels: Any) -> Samples:
    if is_dask(X_target := unwrapped(X_target, 1)):
        samples = chunked_target(X_target, target_weight, None, labels)
    else:
        table = read_table(X_target, "X_target", detach=True)
        samples = unlabelled_rows(table, Schema.of(table), target_weight, labels)
        samples = replace(samples, borrowed=(Borrowed(table, "X_target"),))
    samples = without_codes(samples)
    for name in samples.schema.categorical:
        check_text(name, [samples.source.tally(name).column])
    return samples
