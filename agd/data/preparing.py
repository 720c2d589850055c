"""From a source of rows to a dataset: as given for `agd.train`, or encoded and scaled for all else.

Both ways transform the source in place.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from agd.arrays import Array, is_frame
from agd.arrays.checks import as_array, compute_dtype, require_finite, with_dtype
from agd.arrays.chunks import LazyRows
from agd.data import gradients, labels, limits
from agd.data.dataset import Dataset, in_validation
from agd.data.encoding import pixels
from agd.data.encoding.effects import cross_fitted, effect_count
from agd.data.encoding.encoding import Columns, DataShape, Encoding, as_rows, as_target_rows
from agd.data.encoding.features import NO_HINTS, Hints
from agd.data.encoding.outliers import scalings_without_outliers
from agd.data.encoding.scaling import learn_scaling
from agd.data.labels import Labels
from agd.data.source import RowBlock, Source, Subset
from agd.data.splits import Fold, draw_folds
from agd.nn import backends, losses
from agd.nn.inputs import as_gradient_rows, holds_labels, require_rows_of
from agd.nn.network import Network

# A regression with up to this many inputs in all keeps them in float64 too, for a fit by the evidence.
MOST_PRECISE_VALUES = 2**15

# Reading a validation set may need to know the columns and classes that were learnt.
ReadValidation = Callable[[Encoding, DataShape], Source]


def as_given(
    source: Source,
    net: Network,
    validation: Source | float | None,
    seed: int,
    known: Encoding | None,
    holds_out: bool = True,
) -> Dataset:
    """Return the rows unscaled, with labels as class numbers. `known` is a warm start's encoding.

    Drawing folds reads every row, which a fit that `holds_out` none is spared.
    """
    require_rows_of(source, net.input_shape)
    classify = holds_labels(source.y_shape, net.outputs)
    if known is not None:
        _require_task(known, classify)
        classes = known.classes
    else:
        classes = _classes_for(net.outputs, source, validation) if classify else None
    encoding = Encoding(len(source.y_shape) == 1, classes)
    source.transform(partial(_as_given, classes, source.backend))
    if source.has_gradients:
        source.transform(partial(_gradients_as_given, net))
    if isinstance(validation, Source):
        with in_validation():
            require_rows_of(validation, net.input_shape)
            validation.transform(partial(_as_given, classes, source.backend))
            _place_beside(source, validation)
    folds = _folds(source, encoding, validation, seed, partition=False) if holds_out else []
    return Dataset(source, encoding, DataShape.of(net), folds, validation, seed)


def encoded(
    source: Source,
    classify: bool,
    *,
    validation: ReadValidation | float | None = None,
    seed: int = 0,
    known: tuple[Encoding, DataShape] | None = None,
    columns: Columns | None = None,
    hints: Hints = NO_HINTS,
    loss: Any = None,
    label_advice: str | None = None,
    checkpointed: bool = False,
) -> Dataset:
    """Return the rows encoded and scaled: as `known` says, or as the rows with weight show.

    X is a data frame, a sparse matrix, or an array of (rows, columns) or (rows, height, width[, channels]).
    `columns` are those of its file, and `hints` are about a frame's. With `label_advice` to give, a label
    such as 0.5 is refused, and numbers that seldom repeat are a warning.
    If the `loss` is Huber's, outliers do not set the targets' scale.
    """
    _require_target_shape(source, classify)
    source.transform(partial(_checked, classify))
    classes = None
    if known is not None:
        _require_task(known[0], classify)
        known[0].require_no_new_columns(source.columns)
        classes = known[0].classes
    elif classify:
        classes = labels.as_classes(labels.count_labels(source, source.weighted, label_advice))
        if label_advice is not None:
            labels.warn_of_measurements(classes, len(source.weighted))
    encoding = Encoding(len(source.y_shape) == 1, classes, columns=columns)
    source.transform(partial(_read_targets, classes))
    if source.ndim > 2:
        folds = _folds(source, encoding, validation, seed, partition=False)
        encoding, shape = known or _learn_images(
            source, folds[0].training if folds else source.weighted, encoding
        )
        _encode(source, encoding, shape, checkpointed)
    else:
        encoding, shape = known or _learn_table(source, encoding, hints, loss)
        _encode(source, encoding, shape, checkpointed)
        # Copied rows show only now, when identifiers are dropped and each category has one spelling.
        folds = _folds(source, encoding, validation, seed, partition=True)
        encoding = encoding if known else cross_fitted(source, encoding, folds)
    held_out: Any = validation
    if callable(validation):
        held_out = validation(encoding, shape)
        with in_validation():
            _require_target_shape(held_out, classify)
            held_out.transform(partial(_read_targets, classes))
            _encode(held_out, encoding, shape, checkpointed)
            _place_beside(source, held_out)
    if encoding.targets is not None and encoding.targets.limits is not None:
        # They are for these rows alone: a warm start's targets may rightly lie beyond them.
        encoding = replace(encoding, targets=replace(encoding.targets, limits=None))
    return Dataset(source, encoding, shape, folds, held_out, seed)


def _folds(source: Source, encoding: Encoding, validation: Any, seed: int, partition: bool) -> list[Fold]:
    if isinstance(validation, Source) or callable(validation):
        return [Fold(source.weighted, None)]
    classes = None if encoding.classes is None else len(encoding.classes)
    is_category = None if encoding.features is None else encoding.features.is_category
    return draw_folds(source, classes, validation, seed, is_category, partition)


def _require_task(known: Encoding, classify: bool) -> None:
    if classify == (known.classes is None):
        was, now = ("numbers", "classes") if classify else ("classes", "numbers")
        raise ValueError(f"the model to start from predicts {was}, but y holds {now}")


def _require_target_shape(source: Source, classify: bool) -> None:
    row = source.y_shape[1:]
    if len(row) > 1 or 0 in row or (classify and row not in ((), (1,))):
        expected = "one label a row" if classify else "one or several numbers a row"
        raise ValueError(f"y must hold {expected}, but its shape is {source.y_shape}")


def _classes_for(outputs: int, source: Source, validation: Any) -> Labels:
    """Return the label of each output. A validation set may have some that the training rows lack."""
    advice = "one value a row, for a network of several outputs, is a class"
    found = labels.count_labels(source, source.everything, advice)
    if isinstance(validation, Source) and len(found.labels) < outputs:
        with in_validation():
            others = labels.count_labels(validation, validation.everything, advice)
        if labels.is_text(others.labels) == labels.is_text(found.labels):
            found = labels.merged([found, others._replace(first_rows=source.shape[0] + others.first_rows)])
    return labels.classes_for(outputs, found)


def _as_given(classes: Labels | None, backend: str, block: RowBlock) -> RowBlock:
    X = backends.place_rows(as_array("X", block.X), backend)
    if classes is None:
        return replace(block, X=X, y=as_array("y", block.y))
    return replace(block, X=X, y=labels.class_numbers(block.y, classes, block.every_row()))


def _gradients_as_given(net: Network, block: RowBlock) -> RowBlock:
    return replace(block, gradients=as_gradient_rows(block.gradients, (block.rows, net.outputs, net.inputs)))


def _place_beside(source: Source, validation: Source) -> None:
    """Give the validation rows the dtype that θ will have and, in this process, its library and device."""
    like = source.like
    if source.is_local:
        validation.transform(lambda block: replace(block, X=backends.place("its X", block.X, like)))
    if compute_dtype(validation.like) != compute_dtype(like):
        validation.transform(partial(_with_dtype, compute_dtype(like)))


def _with_dtype(dtype: Any, block: RowBlock) -> RowBlock:
    return replace(block, X=with_dtype(block.X, dtype))


def _checked(classify: bool, block: RowBlock) -> RowBlock:
    """Return the block with finite rows, and any labels factorized, since they are both counted and coded."""
    X = _finite_rows(block.X, block.all_rows)
    y = labels.Factorized(*labels.factorize(block.y), np.shape(block.y)) if classify else block.y
    return replace(block, X=X, y=y, raw_X=None if block.gradients is None else X)


def _finite_rows(X: Any, all_rows: int) -> Any:
    """Return X as rows that are known to be finite. Grey images get their axis of channels."""
    if 0 in (shape := tuple(np.shape(X))):
        raise ValueError(f"X is empty: its shape is {(all_rows, *shape[1:])}")
    if is_frame(X) or isinstance(X, LazyRows):
        return X
    rows: Array = as_rows(X)
    if not 2 <= rows.ndim <= 4:
        raise ValueError(f"X must hold rows of numbers or images, but its shape is {shape}")
    advice = "; in a data frame, missing values are filled" if rows.ndim == 2 else ""
    if isinstance(rows, LazyRows):
        limits.check_expansion(shape, "the sparse matrix", "keep fewer columns, as TruncatedSVD does")
        entries = X.tocoo()
        if (faulty := ~np.isfinite(entries.data)).any():
            raise ValueError(f"X holds NaN or infinity in row {entries.row[faulty].min()}{advice}")
    else:
        limits.check_inputs(shape[1] if rows.ndim == 2 else 0)
        require_finite("X", rows, advice=advice)
    return rows[..., None] if rows.ndim == 3 else rows


def _read_targets(classes: Labels | None, block: RowBlock) -> RowBlock:
    if classes is None:
        return replace(block, y=as_target_rows(block.y))
    return replace(block, y=labels.class_numbers(block.y, classes, block.rows_with_weight()))


def _with_targets(source: Source, seen: Subset, encoding: Encoding) -> tuple[Encoding, int]:
    """Return the encoding with the scaling of any numeric targets, and the network's number of outputs."""
    if encoding.classes is not None:
        return encoding, len(encoding.classes)
    return replace(encoding, targets=learn_scaling(source, seen, "y")), source.y_shape[1]


def _learn_images(source: Source, seen: Subset, encoding: Encoding) -> tuple[Encoding, DataShape]:
    """Return the encoding, and the layer that scales pixels, as the `seen` rows show."""
    encoding, outputs = _with_targets(source, seen, encoding)
    rescale = pixels.rescale_layer(learn_scaling(source, seen, "X"))
    return encoding, DataShape(source.shape[1:], outputs, (rescale,))


def _learn_table(source: Source, encoding: Encoding, hints: Hints, loss: Any) -> tuple[Encoding, DataShape]:
    """Return the encoding with the features and the scalings that the rows with weight show."""
    encoding, outputs = _with_targets(source, source.weighted, encoding)
    features, targets = None, encoding.targets
    inputs_of: Callable[..., Array] = attrgetter("X")
    if source.columns is None:
        inputs = learn_scaling(source, source.weighted, "X").with_equal_indicators()
    else:
        # This loads pandas, which a fit on arrays does without.
        from agd.data.encoding.inference import learn_features

        has_header = encoding.columns is None or encoding.columns.names is not None
        effects = effect_count(outputs, encoding.classes is not None)
        features, inputs, inputs_of = learn_features(source, hints, has_header, effects)
    # Rows that come with gradients are computed, so no value in them is a slip.
    if not source.has_gradients:
        is_huber = loss is not None and isinstance(losses.checked(loss), losses.Huber)
        inputs, targets = scalings_without_outliers(source, inputs_of, inputs, targets, is_huber)
    if features is not None and source.is_local:
        source.transform(lambda block: replace(block, X=inputs_of(block, inputs.mean)))
    return replace(encoding, inputs=inputs, targets=targets, features=features), DataShape(
        inputs.mean.shape, outputs
    )


def _encode(source: Source, encoding: Encoding, shape: DataShape, checkpointed: bool) -> None:
    if checkpointed:
        source.fix_identity()
    source.transform(partial(_encode_block, encoding, shape, source.backend), keep=True)


def _encode_block(encoding: Encoding, shape: DataShape, backend: str, block: RowBlock) -> RowBlock:
    X = backends.place_rows(encoding.training_inputs(block.X, shape), backend)
    if block.gradients is not None:
        scaled = gradients.encoded(block.gradients, block.raw_X, encoding, shape)
        block = replace(block, gradients=scaled, raw_X=None)
    if encoding.classes is not None:
        return replace(block, X=X)
    if block.y.shape[1] != shape.outputs:
        raise ValueError(f"y has {block.y.shape[1]} values a row, but the model predicts {shape.outputs}")
    y = block.y if encoding.targets is None else encoding.targets.apply(block.y)
    if encoding.inputs is not None and block.all_rows * X.shape[1] <= MOST_PRECISE_VALUES:
        block = replace(block, precise_X=encoding.training_inputs(block.X, shape, float32=False))
    return replace(block, X=X, y=y, raw_y=block.y)
