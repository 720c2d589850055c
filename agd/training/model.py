"""The fitted model."""

import os
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from array_api_compat import array_namespace, device

from agd.arrays import Array, on_device_of, to_host
from agd.io.atomic import FilePath
from agd.io.model_file import read_model_file, write_model_file
from agd.nn import data
from agd.nn.network import Network
from agd.optimize import Result
from agd.training import probabilities, storage
from agd.training.chunks import spans
from agd.training.encoding import Encoding
from agd.training.labels import Labels
from agd.training.selection import PathRecord


class Member(NamedTuple):
    net: Network
    theta: Array


@dataclass(frozen=True, eq=False)
class Model:
    """A network `net` and its weights `theta`, as `agd.train` and `agd.load` return them.

    `theta` is the iterate with the least held-out loss, or the last if no rows were held out.
    `path` has a record for each `C` tried, and `result` is the solver's account of the run.
    """

    net: Network
    theta: Array = field(repr=False)
    loss: str
    C: float
    path: tuple[PathRecord, ...] = field(repr=False)
    result: Result = field(repr=False)
    _encoding: Encoding = field(repr=False)
    _backend: str = field(default="auto", repr=False)
    # Further networks, with the same inputs and outputs. Values and probabilities are averaged over all.
    _others: tuple[Member, ...] = field(default=(), repr=False)
    # The weights as they were last needed in another library, device or dtype.
    _moved: list[Array] = field(default_factory=list, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, part.name) for part in fields(self) if part.init)

    @property
    def _members(self) -> tuple[Member, ...]:
        return Member(self.net, self.theta), *self._others

    @property
    def classes(self) -> Labels | None:
        """The label of each column of `predict_proba`, or None for a regression."""
        return self._encoding.classes

    @on_device_of("X")
    def predict(self, X: Array) -> Array:
        """Return a label or the values for each row, shaped like the training y and on X's device."""
        return self._encoding.decode(self._outputs(X))

    @on_device_of("X")
    def predict_proba(self, X: Array) -> Array:
        """Return each row's probability of each of `classes`."""
        if self.classes is None:
            raise ValueError("predict_proba needs a model of classes, but this one was fit to numbers")
        z = self._outputs(X)
        return (
            probabilities.softmax(z)
            if self.loss == "cross_entropy"
            else probabilities.nearest_distribution(z)
        )

    def save(self, path: FilePath) -> None:
        """Write the model to exactly `path`. If that fails, a file already there stays whole."""
        parts = storage.Parts(self.net, self.theta, self.loss, self.C, self.path, self.result, self._encoding)
        write_model_file(path, *storage.describe(parts))

    def _outputs(self, X: Array) -> Array:
        X = self._encoding.select(X, self.net)
        parts = [self._forward(X[span, ...], span.start) for span in spans(X)]
        return parts[0] if len(parts) == 1 else array_namespace(X).concat(parts)

    def _forward(self, X: Array, first_row: int) -> Array:
        X = self._encoding.encode(X, self.net, self._is_float32)
        data.require_finite("X", X, first_row)
        return self.net.forward(self._theta_beside(X), X, backend=self._backend)

    @cached_property
    def _is_float32(self) -> bool:
        return bool(self.theta.dtype == array_namespace(self.theta).float32)

    def _theta_beside(self, X: Array) -> Array:
        dtype, place = data.compute_dtype(X), device(X)
        for theta in (self.theta, *self._moved):
            if type(theta) is type(X) and theta.dtype == dtype and device(theta) == place:
                return theta
        theta = array_namespace(X).asarray(to_host(self.theta).copy(), dtype=dtype, device=place)
        self._moved[:] = [theta]
        return theta


def load(path: FilePath) -> Model:
    """Return the model that `Model.save` or `agd train` wrote. Nothing in the file is run as code."""
    description, tensors = read_model_file(path)
    try:
        return Model(*storage.rebuild(description, tensors))
    except (KeyError, TypeError, ValueError) as fault:
        raise ValueError(f"{os.fspath(path)} does not describe a whole model: {fault!r}") from None
