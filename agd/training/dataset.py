"""The user's data, checked and divided into rows to fit and rows to judge the fit on."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from agd.arrays import to_host
from agd.nn import backends, data
from agd.nn.network import Network
from agd.nn.objective import NetworkObjective, objective
from agd.training import holdout, labels
from agd.training.encoding import Encoding
from agd.training.holdout import Rows


class Dataset:
    """`validation` is (X, y), a fraction of the rows, or None."""

    def __init__(
        self, net: Network, X: Any, y: Any, validation: Any, sample_weight: Any, loss: str, backend: str
    ) -> None:
        _check_validation(validation)
        self.net, self.loss, self.backend = net, loss, backend
        self.validation, self.weights = validation, sample_weight
        # Moved once, though several objectives use it.
        _, self.X = backends.choose(backend, data.as_inputs(X, net.input_shape))
        self.y, self.encoding = self._encoded(y)
        # Built from all the rows, so that an error gives the user's own row number.
        self._unpenalised = self._objective(math.inf)
        self.training_rows = self._rows_with_weight()

    def training(self, C: float) -> NetworkObjective:
        whole = self._objective(C)
        return whole if len(self.training_rows) == whole.rows else whole.subset(self.training_rows)

    def hold_out(self, seed: int | None) -> NetworkObjective | None:
        """Return the loss on the held-out rows, which are training rows no longer."""
        if _is_pair(self.validation):
            with _in_validation():
                return self._given(*self.validation)
        fraction, rows = self.validation, len(self.training_rows)
        count = holdout.default_count(rows) if fraction is None else max(1, round(fraction * rows))
        strata = None if self.encoding.classes is None else self.y
        self.training_rows, held_out = holdout.split(self.training_rows, count, strata, seed)
        if len(held_out):
            return self._unpenalised.subset(held_out)
        if fraction is not None:
            raise ValueError(f"validation={fraction} holds out none of the {rows} rows: training needs them")
        return None

    def _encoded(self, y: Any) -> tuple[Any, Encoding]:
        shaped = y if hasattr(y, "shape") else np.asarray(y)
        flat, outputs = shaped.ndim == 1, self.net.outputs
        if not (shaped.ndim and shaped.shape[0] and data.holds_labels(shaped, outputs)):
            return y, Encoding(flat)
        found = every = labels.as_labels("y", y)
        if _is_pair(self.validation) and len(np.unique(found)) < outputs:
            with _in_validation():
                others = labels.as_labels("y", self.validation[1])
            every = (
                np.concatenate([found, others]) if labels.is_text(others) == labels.is_text(found) else found
            )
        classes = labels.find_classes(every, outputs)
        return labels.class_numbers("y", found, classes), Encoding(flat, classes)

    def _given(self, X: Any, y: Any) -> NetworkObjective:
        _, X = backends.choose(self.backend, data.as_inputs(X, self.net.input_shape))
        X = backends.place("its X", X, self.X)
        if data.compute_dtype(X) != (dtype := data.compute_dtype(self.X)):
            X = array_namespace(X).astype(X, dtype)
        if self.encoding.classes is not None:
            y = labels.class_numbers("y", labels.as_labels("y", y), self.encoding.classes)
        return objective(self.net, X, y, loss=self.loss, backend=self.backend)

    def _objective(self, C: float) -> NetworkObjective:
        return objective(
            self.net, self.X, self.y, loss=self.loss, C=C, sample_weight=self.weights, backend=self.backend
        )

    def _rows_with_weight(self) -> Rows:
        """A row of weight 0 is as good as absent, so it is neither counted nor held out."""
        if self.weights is None:
            return np.arange(self.X.shape[0])
        return np.flatnonzero(to_host(data.as_weights(self.weights, self.X)))


def _is_pair(validation: Any) -> bool:
    return isinstance(validation, tuple | list) and len(validation) == 2


def _check_validation(validation: Any) -> None:
    if validation is None or _is_pair(validation):
        return
    if isinstance(validation, bool) or not isinstance(validation, Real):
        raise TypeError(
            f"validation must be (X, y), a fraction of the rows or None, not {type(validation).__name__}"
        )
    if not 0 < float(validation) < 1:
        raise ValueError(f"validation must be a fraction above 0 and below 1, not {validation}")


@contextmanager
def _in_validation() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise TypeError(f"in validation, {error}") from None
    except ValueError as error:
        raise ValueError(f"in validation, {error}") from None
