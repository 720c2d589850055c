"""scikit-learn estimators, which scale the data and choose the network themselves."""

import math
import warnings
from contextlib import ExitStack, closing
from functools import partial, partialmethod
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from agd.api import TrainingInterrupted, check_request, checked_seed, is_pair, source_of, validation_source
from agd.arrays import Array, as_numpy, is_chunked, is_frame, library_of, to_host, widest_float
from agd.data import preparing
from agd.data.encoding.encoding import DataShape, Encoding
from agd.data.files.atomic import FilePath
from agd.data.frames import from_polars
from agd.data.source import Source
from agd.model import scoring
from agd.model.coefficients import in_own_units
from agd.model.model import Model
from agd.model.storage.model_file import write_model_file
from agd.model.storage.tagged import Description
from agd.nn.arguments import positive_integer
from agd.nn.losses import Huber
from agd.optimize.advice import with_advice
from agd.training import fitting, stored_options
from agd.training.search.space import SearchSpace

FIT_OPTIONS = "C", "n_networks", "method", "max_iter", "tol", "max_time"
# What to use in place of the parameters of scikit-learn's own MLP.
ADVICE = {
    "alpha": "leave it out, and the penalty is chosen; or give C, which is about rows / alpha",
    "solver": "leave it out, or use method",
    "early_stopping": "a default fit already stops by held-out rows",
    "validation_fraction": "use fit(X, y, validation=0.1)",
    "class_weight": "use fit(X, y, sample_weight=...)",
    **dict.fromkeys(
        ("learning_rate", "learning_rate_init", "batch_size"),
        "leave it out, or use method=agd.Adam(batch_size, rate)",
    ),
    **dict.fromkeys(
        ("momentum", "nesterovs_momentum", "power_t", "beta_1", "beta_2", "epsilon"), "leave it out"
    ),
    **dict.fromkeys(("shuffle", "n_iter_no_change", "max_fun"), "leave it out"),
}


class _MLP(BaseEstimator):
    """What the regressor and the classifier have in common."""

    _classifies: ClassVar[bool]
    model_: Model

    @with_advice("agd's MLP", ADVICE)
    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        activation: str = "auto",
        *,
        C: float | str = "auto",
        method: Any = "auto",
        loss: str | Huber = "squared",
        n_networks: int | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        backend: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.C = C
        self.method = method
        self.loss = loss
        self.n_networks = n_networks
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.warm_start = warm_start
        self.random_state = random_state
        self.backend = backend
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        validation: Any = None,
        gradients: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit to an array, a data frame or a sparse matrix, or to Dask's, in the data's own units.

        `validation` is `(X, y)`, a fraction of the rows, or None for folds of our choosing. After an
        error the estimator is as it was; after Ctrl-C it has the best model so far.
        `groups` has a label for each row, and rows with the same label are held out together.

        A regressor also learns from `gradients`: ∂y/∂x as (rows, outputs, columns), or (rows, columns)
        for one output, with NaN for an unknown entry.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        init = getattr(self, "model_", None) if self.warm_start else None
        X = self._checked_X(X, fitted=init is not None)
        y = y if is_chunked(y) else self._checked_y(y)
        options = {name: getattr(self, name) for name in FIT_OPTIONS}
        options["progress"] = bool(self.verbose)
        check_request(X, validation, options)
        hidden_layers = _hidden_layers(self.hidden_layer_sizes)
        known = init and init._encoding
        with ExitStack() as stack:
            source = source_of(X, y, sample_weight, self.backend, known, gradients=gradients, groups=groups)
            stack.enter_context(closing(source))

            def read_pair(encoding: Encoding, shape: DataShape) -> Source:
                return validation_source(stack, source, validation, encoding)

            dataset = preparing.encoded(
                source,
                self._classifies,
                validation=read_pair if is_pair(validation) else validation,
                seed=checked_seed(_seed(self.random_state)),
                known=init and (init._encoding, init._shape),
                loss=self.loss,
                label_advice="Unknown label type: continuous; for numbers use MLPRegressor",
            )
            space = SearchSpace.of(dataset.shape, hidden_layers, self.activation)
            fitted = fitting.fit(space, dataset, loss=self.loss, init=init, **options)
        self.model_ = fitted.model
        if init is None:
            named = is_frame(X) and all(isinstance(name, str) for name in X.columns)
            self._set_columns(X.shape[1], list(X.columns) if named else None)
        if fitted.interrupted:
            raise TrainingInterrupted(fitted.model)
        return self

    def input_gradient(self, X: Any) -> Array:
        """Return the derivatives of the values, or probabilities, as (rows, outputs, inputs)."""
        return self._model.input_gradient(self._checked_X(X))

    def save(self, path: FilePath) -> None:
        """Write a model file, from which `agd.load` returns this estimator."""
        description, tensors = self._model._described()
        names = getattr(self, "feature_names_in_", None)
        description["estimator"] = {
            "parameters": {name: stored_options.describe(value) for name, value in self.get_params().items()},
            "columns": self.n_features_in_,
            "names": None if names is None else names.tolist(),
        }
        write_model_file(path, description, tensors)

    def export(self, path: FilePath) -> None:
        """Write the model as C if `path` ends in `.c`, and else as ONNX."""
        self._model.export(path)

    @property
    def n_iter_(self) -> int:
        """The iterations of the first network's last solve."""
        return self._model.result.nit

    @property
    def coefs_(self) -> list[Any]:
        """The first network's weights, for data in its own units."""
        return [W for W, _ in in_own_units(self._model)]

    @property
    def intercepts_(self) -> list[Any]:
        """The first network's biases, for data in its own units."""
        return [b for _, b in in_own_units(self._model)]

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = not self._classifies
        return tags

    @property
    def _model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.model_

    def _set_columns(self, count: int, names: list[str] | None) -> None:
        self.n_features_in_ = count
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _checked_X(self, X: Any, fitted: bool = True) -> Any:
        """Return X checked as scikit-learn does. Frames and other libraries' arrays stay as they are."""
        if type(X) is not np.ndarray and is_frame(X := from_polars(X)):
            return X
        if is_chunked(X):
            from agd.arrays import lazy

            X = lazy.as_chunked(X)
        is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and X.size
        # A model of a table with text in it may be given the same cells as an array.
        takes_text = fitted and (features := self._model._encoding.features) and not features.is_plain
        if not (is_plain or _is_foreign(X)):
            dtype = None if takes_text else "numeric"
            X = check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, estimator=self)
        if X.ndim != 2:
            raise ValueError(f"X must have shape (rows, columns), not {tuple(X.shape)}")
        if fitted and X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return X

    def _checked_y(self, y: Any) -> Any:
        return y if hasattr(y, "iloc") or _is_foreign(y) else np.asanyarray(y)

    def _tally(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Return the counts and errors from which `score` follows."""
        # The predictions stand in for X, so that Dask cuts them into the same blocks as y.
        predictions = scoring.predict_numbers(self._model, self._checked_X(X))
        source = source_of(predictions, y, _as_floats(sample_weight), keep=False)
        return scoring.score(source, self._model.classes)


class MLPRegressor(RegressorMixin, _MLP):
    """A neural network for numbers, with nothing to tune.

    It scales the data, tries a few networks and a linear model, chooses the penalty `C` on held-out rows,
    and averages the best. `hidden_layer_sizes`, `activation`, `C` and `n_networks` each settle one of
    those choices. `loss` is "squared", "huber" or `agd.Huber(delta)`, with delta in standard deviations
    of the target. `method`, `max_iter`, `tol`, `max_time` and `backend` are `agd.train`'s. With
    `warm_start`, `fit` goes on from the last model. That model is `model_`.

    On few rows, or with `C="evidence"`, it holds none out. It then chooses a penalty for each input and
    the noise by the evidence, and blends its networks with kriging.
    """

    __module__ = "agd"

    _classifies = False

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return values shaped like the training y, and with `return_std` the networks' spread too.

        That spread is no error bar: `predict_std` and `predict_interval` give those.
        """
        return self._model.predict(self._checked_X(X), return_std)

    def predict_std(self, X: Any) -> Array:
        """Return the standard deviation of a new observation about each prediction, noise included."""
        return self._model.predict_std(self._checked_X(X))

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of the intervals that hold this share of new observations."""
        return self._model.predict_interval(self._checked_X(X), level)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R²."""
        if _is_signed(sample_weight):
            return float(
                r2_score(as_numpy(y), as_numpy(self.predict(X)), sample_weight=as_numpy(sample_weight))
            )
        tally = self._tally(X, _as_floats(y), sample_weight)
        if not is_chunked(X) and np.shape(X)[0] == 1:
            warnings.warn("R² is not defined for one row", UndefinedMetricWarning, stacklevel=2)
            return math.nan
        return float(tally.r_squared)


class MLPClassifier(ClassifierMixin, _MLP):
    """A neural network for classes, with nothing to tune. Its parameters are `agd.MLPRegressor`'s."""

    __module__ = "agd"

    _classifies = True

    # scikit-learn reads the defaults from this signature.
    __init__ = partialmethod(_MLP.__init__, loss="cross_entropy")  # type: ignore[assignment]

    @property
    def classes_(self) -> Any:
        return self._model.classes

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class."""
        return self._model.predict(self._checked_X(X))

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of `classes_`."""
        return _probabilities(self._model, self._checked_X(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        return _probabilities(self._model, self._checked_X(X), logarithms=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        if _is_signed(sample_weight):
            predicted = as_numpy(self.predict(X))
            return float(accuracy_score(as_numpy(y), predicted, sample_weight=as_numpy(sample_weight)))
        return float(self._tally(X, y, sample_weight).accuracy)

    def _checked_y(self, y: Any) -> Any:
        if library_of(y) == "pandas":
            # scikit-learn would make floats of pandas' nullable integers and booleans.
            y = np.asarray(y)
        return column_or_1d(to_host(y) if _is_foreign(y) else y, warn=True)


def restored(model: Model, described: Description) -> MLPRegressor | MLPClassifier:
    """Return the estimator that `save` described."""
    parameters = {name: stored_options.rebuild(value) for name, value in described["parameters"].items()}
    estimator = (MLPRegressor if model.classes is None else MLPClassifier)(**parameters)
    estimator.model_ = model
    estimator._set_columns(described["columns"], described["names"])
    return estimator


def _probabilities(model: Model, X: Any, logarithms: bool = False) -> Array:
    """Return the probabilities or their logarithms, in the widest float."""
    if is_chunked(X):
        from agd.arrays import lazy

        return lazy.map_rows(partial(_probabilities, model, logarithms=logarithms), X)
    probabilities = model.predict_proba(X)
    xp = array_namespace(probabilities)
    # Metrics check that a row sums to 1 as closely as its dtype allows.
    probabilities = xp.astype(probabilities, widest_float(probabilities))
    probabilities = probabilities / xp.sum(probabilities, axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        return xp.log(probabilities) if logarithms else probabilities


def _is_foreign(values: Any) -> bool:
    """Return whether this is an array of a library other than NumPy."""
    return not isinstance(values, np.ndarray | np.generic) and is_array_api_obj(values)


def _as_floats(values: Any) -> Any:
    """Return host values as floats, as scikit-learn's metrics take them, and others as they are."""
    stays = values is None or is_chunked(values) or _is_foreign(values)
    return values if stays else np.asanyarray(values, float)


def _is_signed(weights: Any) -> bool:
    """Return whether some local weight is negative. scikit-learn's metrics allow that, and no source does."""
    return weights is not None and not is_chunked(weights) and bool((as_numpy(_as_floats(weights)) < 0).any())


def _hidden_layers(sizes: Any) -> list[str] | None:
    """Return `hidden_layer_sizes` as a search space takes it."""
    if isinstance(sizes, str):
        if sizes != "auto":
            raise ValueError(f"hidden_layer_sizes must be 'auto' or widths such as (64, 64), not {sizes!r}")
        return None
    widths = sizes if np.iterable(sizes) else [sizes]
    return [str(positive_integer("each of hidden_layer_sizes", width)) for width in widths]


def _seed(random_state: Any) -> Any:
    """Return a seed from any of scikit-learn's kinds of `random_state`."""
    if isinstance(random_state, Integral):
        return random_state
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))
