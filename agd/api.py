"""`agd.train` and `agd.objective`, and the choice of a source for the user's rows."""

import copyreg
import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from numbers import Real
from operator import methodcaller
from typing import Any

import numpy as np

from agd.arrays import Array, is_chunked, is_frame, require_local
from agd.data import preparing
from agd.data.dataset import in_validation
from agd.data.encoding.encoding import Encoding
from agd.data.files.atomic import FilePath
from agd.data.frames import in_column_order
from agd.data.local import LocalSource, local_block
from agd.data.source import Source
from agd.model.model import Model
from agd.nn import backends, losses
from agd.nn.inputs import require_rows_of
from agd.nn.losses import Huber
from agd.nn.network import Network
from agd.nn.objective import NetworkObjective, local_objective
from agd.optimize import Record
from agd.optimize.checks import check_count
from agd.training import fitting, warm_start


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `model` is the best one so far."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.model = model

    def __str__(self) -> str:
        return "the best model so far is this exception's .model"

    def __reduce__(self) -> tuple[Any, ...]:
        # This class has no public name, so pickles reach it through `agd.train`.
        return methodcaller("_unpickle_interrupted", self.model), (train,)


def train(
    net: Network,
    X: Array,
    y: Array,
    *,
    loss: str | Huber = "squared",
    C: float | str = "auto",
    method: Any = "auto",
    validation: tuple[Array, Array] | float | None = None,
    init: Model | None = None,
    seed: int | None = 0,
    sample_weight: Array = None,
    gradients: Array = None,
    checkpoint: FilePath | None = None,
    backend: str = "auto",
    line_search: Any = None,
    bounds: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    max_evals: int | None = None,
    max_time: float | None = None,
    callback: Callable[[Record], Any] | None = None,
    progress: bool = False,
) -> Model:
    """Fit `net` to the data as given, in X's dtype and on its device, and return the model.

    It minimises `agd.objective` with the same `loss`, `C`, `sample_weight` and `gradients`. For a network
    of several outputs, a `y` of one value a row holds class labels: whole numbers or text.

    `C="auto"` follows the regularisation path, chooses on held-out rows and refits on all rows.
    `C="evidence"` is for a small regression: it holds no rows out, and chooses a penalty for each input.
    `validation` is `(X, y)`, a fraction of the rows, or None, which holds rows out only when `C="auto"`.
    With a number for `C` and held-out rows, the model is the iterate that does best on them, and training
    stops once their loss no longer falls, unless `max_iter` or `tol` is given.

    `init` is an earlier model of `net` to go on from, whose classes and `C` carry over. `seed` draws the
    held-out rows and the starting weights. `checkpoint` is a file that is saved as the fit goes, and from
    which the same call resumes.

    The remaining options are `agd.minimize`'s: `max_iter` and `tol` for each solve, `max_time` and
    `max_evals` for the whole fit. `method` may also be "adam" or an `agd.Adam`, which "auto" picks for
    convolutions and large data. Its iterations are epochs and its evaluations are batches.
    It takes no `tol`, `bounds` or `line_search`, trains at one `C`, and never reports convergence.

    X may be a Dask array or a Dask data frame of numbers, whose rows then stay where they are. "adam"
    does not run on those.

    On Ctrl-C the KeyboardInterrupt has the best model so far as its `model`.
    """
    _require_network(net)
    if seed is None and checkpoint is not None:
        raise ValueError("a checkpoint needs a seed, so that the fit that resumes it is the same fit")
    if init is not None:
        warm_start.check_network(init, net)
    options: dict[str, Any] = {
        "C": C,
        "n_networks": 1 if init is None else "auto",
        "method": method,
        "line_search": line_search,
        "bounds": bounds,
        "tol": tol,
        "max_iter": max_iter,
        "max_evals": max_evals,
        "max_time": max_time,
        "callback": callback,
        "progress": progress,
    }
    check_request(X, validation, options)
    if is_chunked(X) and not is_frame(X):
        require_rows_of(X, net.input_shape)
    loss, seed = losses.checked(loss), checked_seed(seed)
    with ExitStack() as stack:
        source = stack.enter_context(closing(source_of(X, y, sample_weight, backend, gradients=gradients)))
        held_out: Any = validation_source(stack, source, validation) if is_pair(validation) else validation
        holds_out = validation is not None or (C == "auto" and init is None)
        known = None if init is None else init._encoding
        dataset = preparing.as_given(source, net, held_out, seed, known, holds_out)
        fitted = fitting.fit(net, dataset, loss=loss, init=init, checkpoint=checkpoint, **options)
    if fitted.interrupted:
        raise TrainingInterrupted(fitted.model)
    return fitted.model


def objective(
    net: Network,
    X: Array,
    y: Array,
    *,
    loss: str | Huber = "squared",
    C: float = math.inf,
    sample_weight: Array = None,
    gradients: Array = None,
    backend: str = "auto",
) -> NetworkObjective:
    """Return f(θ) = θᵀθ / (2C) + Σ wᵢ ξ(z(θ; xᵢ), yᵢ) / Σ wᵢ, which `agd.minimize` accepts as `fun`.

    `loss` is "squared", ξ = ‖z − y‖², "cross_entropy", ξ = −log softmax(z)[y], or `agd.Huber(delta)`;
    "huber" is short for `agd.Huber(1.0)`. For a network of several outputs, a `y` of one value a row
    holds class labels, counted from 0. A larger `C` is a weaker penalty. `backend` is "cpu", "cuda",
    "array" or "auto", which follows X's library.

    `gradients` holds ∂y/∂x as (rows, outputs, inputs), or (rows, inputs) for one output, with NaN for an
    unknown entry. Each row's ξ then also has the loss of ∂z/∂x against them. That needs a dense network
    without "relu".

    X and y are used in place where they can be, so do not change them afterwards.
    """
    _require_network(net)
    gradients = in_column_order(gradients, X)
    if is_chunked(X):
        from agd.distributed.source import dask_objective

        return dask_objective(net, X, y, loss, C, sample_weight, backend, gradients)
    return local_objective(
        net, X, y, loss=loss, C=C, sample_weight=sample_weight, gradients=gradients, backend=backend
    )


def source_of(
    X: Any,
    y: Any,
    weights: Any = None,
    backend: str = "auto",
    known: Encoding | None = None,
    keep: bool = True,
    gradients: Any = None,
    groups: Any = None,
) -> Source:
    """Return the source of the user's rows. `known` and `keep` are for Dask's: see `DaskSource.of`."""
    backends.check_name(backend)
    gradients = in_column_order(gradients, X)
    if not is_chunked(X):
        return LocalSource(X, y, weights, backend, gradients, groups)
    from agd.distributed.source import DaskSource

    return DaskSource.of(X, y, weights, backend, known, keep, gradients, groups)


def validation_source(stack: ExitStack, source: Source, pair: Any, known: Encoding | None = None) -> Source:
    """Return the source of a validation pair, which lives where the training rows do until `stack` ends."""
    X, y = pair
    with in_validation():
        if source.is_local or is_chunked(X):
            return stack.enter_context(closing(source_of(X, y, None, source.backend, known)))
        from agd.distributed.loading import load_block
        from agd.distributed.source import DaskSource

        return stack.enter_context(closing(DaskSource(load_block(local_block(X, y)), source.backend)))


def is_pair(validation: Any) -> bool:
    return isinstance(validation, tuple | list) and len(validation) == 2


def check_request(X: Any, validation: Any, options: dict[str, Any]) -> None:
    """Refuse a bad `validation` or bad options of a fit, before any row is read."""
    fitting.checked_options(not is_chunked(X), **options)
    if is_pair(validation):
        for array in () if is_chunked(X) else validation:
            require_local(validation=array)
    elif isinstance(validation, bool) or not isinstance(validation, Real | None):
        kind = type(validation).__name__
        raise TypeError(f"validation must be (X, y), a fraction of the rows or None, not {kind}")
    elif validation is not None and not 0 < float(validation) < 1:
        raise ValueError(f"validation must be a fraction above 0 and below 1, not {validation}")


def checked_seed(seed: Any) -> int:
    """Return the user's seed, or a fresh one for None."""
    if seed is None:
        return int(np.random.default_rng().integers(2**32))
    check_count("seed", seed, 0)
    return int(seed)


def _require_network(net: object) -> None:
    if not isinstance(net, Network):
        raise TypeError(f"net must be an agd.Network, such as agd.mlp returns, not {type(net).__name__}")


def _reduce_objective(f: NetworkObjective) -> tuple[Any, ...]:
    """Pickle a user's objective as a call of `agd.objective`."""
    if f._arguments is None:
        return f.__reduce__()
    return partial(objective, **f._arguments, backend=f.backend), ()


# Pickles name only public paths.
train.__module__ = objective.__module__ = "agd"
vars(train)["_unpickle_interrupted"] = TrainingInterrupted
copyreg.pickle(NetworkObjective, _reduce_objective)
