"""From what a user passes to `Samples`: read each sample once, and then check them together.

A target may be rows in memory, rows on Dask, or `Margins`. Where there are no labelled rows, it is
the only sample, and serves as the source too wherever features are fitted.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import DataError, warn
from .._dask.reading import read_chunked
from .._data.chunks import is_dask, not_by_chunks
from .._data.edits import Borrowed
from .._data.identifiers import levels_of_one_group
from .._data.reading import read_names, read_table
from .._data.schema import Schema
from .._data.table import Table
from .._data.untidy import Levels, blanked, check_gaps, check_text, find_codes, respelled, said_of
from .._data.weights import blank_rows, read_source_weights, read_target_weights, unwrapped
from .margins import Margins
from .samples import Samples


def read_samples(
    X: Any,
    y: Any,
    sample_weight: Any,
    X_target: Any,
    read_y: Callable[..., Any] | None,
    *,
    design_weight: Any = None,
    target_weight: Any = None,
) -> Samples:
    """Rows in memory. `read_y(y, n_rows, kept)` is an outcome's; None ignores y."""
    samples = read_source(X, y, sample_weight, design_weight, read_y)
    if is_dask(unwrapped(X_target, 1)):
        raise not_by_chunks("This use of X_target")
    return with_target(samples, X_target, target_weight)


def read_source(
    X: Any, y: Any, sample_weight: Any, design_weight: Any, read_y: Callable[..., Any] | None
) -> Samples:
    """The source alone. `with_target` must follow, even without a target, to finish the checks."""
    table = read_table(X, "X", detach=True)
    weights, design = read_source_weights(table, sample_weight, design_weight)

    def labels(kept: Any) -> Any:
        return read_y(y, table.n_rows, kept) if read_y else None

    samples = labelled_rows(table, Schema.of(table), weights, labels, design)
    return replace(samples, borrowed=(Borrowed(table.native, "X", table.scans),))


def labelled_rows(
    table: Table, schema: Schema, weights: Floats, read_y: Callable[..., Any], design: Any = 1.0
) -> Samples:
    """Rows that `schema` has read, as a source. `read_y(kept)` gives the labels."""
    schema = schema.for_rows(table)
    kept = None if weights.all() else np.flatnonzero(weights)
    source, weights = (table, weights) if kept is None else (table.take(kept), weights[kept])
    return Samples(source, weights, read_y(kept), None, schema, table, kept, design=design)


def with_groups(samples: Samples, groups: Any) -> Samples:
    """A source's samples, with the user's names for the rows that belong together."""
    if groups is None:
        return samples
    samples.require_memory("groups=")
    if isinstance(groups, str):
        raise DataError(f"groups needs a name for each row. Pass the column, as X[{groups!r}].")
    codes = read_names(groups, samples.given.n_rows, samples.kept_rows, "groups").codes
    if not codes.any():
        raise DataError("groups names one group, so no rows can be held out. Pass two or more.")
    schema = samples.schema
    schema.hide([n for n in schema.categorical if levels_of_one_group(samples.source, n, codes)])
    return replace(samples, groups=codes)


def with_target(samples: Samples, X_target: Any, target_weight: Any) -> Samples:
    """A source's samples with their target, if any, and checked together."""
    X_target = unwrapped(X_target, 1)
    if X_target is None or isinstance(X_target, Margins):
        if target_weight is not None:
            raise DataError("target_weight weights the rows of X_target. Pass those rows as well.")
        return _checked(replace(samples, margins=X_target))
    if is_dask(X_target):
        read = chunked_target(X_target, target_weight, samples.schema, None, source_levels(samples))
        return _checked(replace(samples, target=read.target, target_design=read.target_design))

    target = samples.schema.read_columns(X_target, "X_target", detach=True)
    borrowed = (*samples.borrowed, Borrowed(target.native, "X_target", target.scans))
    if not samples.source.is_chunked:
        samples = _under(samples.schema.agreed(samples.given, target), samples)
    target = respelled(samples.schema.conform(target, "X_target"), source_levels(samples))
    weights = read_target_weights(target_weight, target.n_rows, blank_rows(target, "X_target"))
    samples = replace(samples, target_counted=weights > 0, borrowed=borrowed)
    if not weights.all():
        target, weights = target.take(np.flatnonzero(weights)), weights[weights > 0]
    design = None if target_weight is None else weights
    return _checked(replace(samples, target=target, target_design=design))


def source_levels(samples: Samples) -> Levels:
    return [(n, samples.source.tally(n).column.present()) for n in samples.schema.categorical]


def _under(schema: Schema, samples: Samples) -> Samples:
    """The samples with their source as an amended schema reads it."""
    given = schema.conform(samples.given, "X")
    source = given if samples.kept is None else given.take(samples.kept)
    return replace(samples, given=given, source=source, schema=schema)


def read_target_alone(X_target: Any, target_weight: Any, labels: Any) -> Samples:
    """The samples of a spec that has no labelled rows."""
    if is_dask(X_target := unwrapped(X_target, 1)):
        return _checked(chunked_target(X_target, target_weight, None, labels))
    table = read_table(X_target, "X_target", detach=True)
    samples = unlabelled_rows(table, Schema.of(table), target_weight, labels)
    return _checked(replace(samples, borrowed=(Borrowed(table.native, "X_target", table.scans),)))


def unlabelled_rows(table: Table, schema: Schema, target_weight: Any, labels: Any) -> Samples:
    """Rows that `schema` has read, as the only sample."""
    weights = read_target_weights(target_weight, table.n_rows, blank_rows(table, "X_target"))
    samples = labelled_rows(table, schema, weights, lambda _: labels)
    counted = weights > 0
    return replace(
        samples, target=samples.source, target_design=samples.weights, target_counted=counted
    )


def chunked_target(
    X_target: Any, weight: Any, schema: Schema | None, labels: Any, known: Levels = ()
) -> Samples:
    """The same for rows on Dask, which are read here. Levels are spelt as the `known` ones."""
    weight = unwrapped(weight, 0)
    rows, schema, _ = read_chunked(X_target, "X_target", schema, known, survey_weights=weight)
    table, weights = rows.table, rows.weights
    return Samples(table, weights, labels, table, schema, table, None, target_design=weights)


def _checked(samples: Samples) -> Samples:
    """The checks that need both samples, or all of the only one."""
    if codes := samples.on_draws(find_codes):
        said = said_of(codes)
        if not samples.in_memory:
            raise DataError(
                f"{said} Replace them with NaN, or with a nearer value if they are real."
            )
        warn(f"{said} They are read as blank. If they are real, transform the column, as by a log.")
        # The schema keeps the codes, so that they are blank in every later row too.
        is_alone, target = samples.target is samples.source, samples.target
        samples = _under(replace(samples.schema, codes=codes).keep(samples.schema.made_up), samples)
        if target is not None:
            samples = replace(
                samples, target=samples.source if is_alone else blanked(target, codes)
            )
    for name in samples.schema.categorical:
        check_text(name, [table.tally(name).column for table, _ in samples.parts])
    check_gaps(samples.parts)
    if samples.schema.categorical:
        samples.schema.hide(samples.naming)
    return samples
