"""Whether a fit goes by the evidence, and which networks it then trains. See docs/surrogates.md."""

from typing import NamedTuple

from array_api_compat import array_namespace

from agd.arrays import widest_float
from agd.data.dataset import Dataset
from agd.model.error_bars.posterior import Posterior
from agd.model.model import Model
from agd.nn.layers import Dense
from agd.nn.losses import Huber
from agd.nn.network import Network
from agd.optimize import Options
from agd.training.evidence.candidates import MOST_SEPARATE_OUTPUTS
from agd.training.search.space import SearchSpace

NAME = "evidence"
# The default goes by the evidence within these sizes. Kriging can be afforded on some more rows.
FEWEST_ROWS, MOST_ROWS, MOST_INPUTS = 3, 600, 32
MOST_KRIGING_ROWS = 1000
# With more than a few inputs, it takes this many rows for each to tune a kernel without overfitting.
FEW_INPUTS, ROWS_PER_INPUT = 12, 5
# An iteration's multiply-adds: the default's networks are sized for the first, and none passes the second.
USUAL_WORK, MOST_WORK = 3e8, 2e10
MOST_JACOBIAN_ENTRIES = 3e7
# A hidden layer has these units at this many equations, and grows with their cube root.
UNITS, EQUATIONS = 16, 150
FEWEST_UNITS = 8


class Start(NamedTuple):
    """A network to train, and the noise that it first assumes, as a share of the target's variance.

    That is `noise`, or `of_measured` times the noise that kriging has measured, if that is more.
    """

    net: Network
    noise: float
    of_measured: float = 0.0


# From little noise a network finds fine detail, and from much it is slow to overfit.
QUIET, NOISY = 0.03, 0.3
# So one starts below kriging's measure, which may take detail for noise, and one above it.
BELOW, ABOVE = 0.25, 2.0


def goes_by_evidence(
    space: SearchSpace | Network,
    dataset: Dataset,
    loss: str | Huber,
    C: float | str,
    options: Options,
    count: int | None,
    init: Model | None,
) -> bool:
    """Return whether the fit goes by the evidence. One that asks to and cannot is refused."""
    if C not in ("auto", NAME):
        return False
    obstacle = _obstacle(space, dataset, loss, options)
    if C == NAME and obstacle:
        raise ValueError(f"C='evidence' cannot go with {obstacle}; use C='auto'")
    return C == NAME or (not obstacle and _is_default(space, dataset, options, count, init))


def _obstacle(
    space: SearchSpace | Network, dataset: Dataset, loss: str | Huber, options: Options
) -> str | None:
    """Return what keeps this fit from going by the evidence, whatever its size, or None."""
    source = dataset.source
    given = (name for name in ("bounds", "line_search", "tol") if getattr(options, name) is not None)
    if name := next(given, None):
        return name
    obstacles = {
        "Dask's rows": not source.is_local,
        "classes": dataset.encoding.classes is not None,
        "a loss other than 'squared'": loss != "squared",
        "a method other than 'lm'": options.method not in ("auto", "lm"),
        "validation": dataset.validation is not None,
        "groups": source.has_groups,
        "images or convolutions": not _is_dense(space),
    }
    if found := next((name for name, applies in obstacles.items() if applies), None):
        return found
    has_float64 = widest_float(source.like) == array_namespace(source.like).float64
    return None if has_float64 else "a device without float64"


def _is_default(
    space: SearchSpace | Network, dataset: Dataset, options: Options, count: int | None, init: Model | None
) -> bool:
    """Return whether a fit with no obstacle goes by the evidence unasked."""
    equations = count_equations(dataset.rows, dataset)
    if init is not None:
        is_small = has_kriging(space, dataset) or is_affordable(init.net, equations)
        return isinstance(init._error_bars, Posterior) and dataset.rows <= MOST_KRIGING_ROWS and is_small
    is_unsettled = options.method == "auto" and options.max_iter is None and has_kriging(space, dataset)
    if not (is_unsettled and FEWEST_ROWS <= dataset.rows <= MOST_ROWS):
        return False
    if count is not None and not is_cheap(starts(space, equations, count)[0].net, equations):
        return False
    targets, shape = dataset.encoding.targets, dataset.shape
    inputs = shape.input_shape[0]
    outnumbers_inputs = equations > shape.outputs * inputs * (1 if inputs <= FEW_INPUTS else ROWS_PER_INPUT)
    return outnumbers_inputs and targets is not None and bool(targets.deviation.any())


def has_kriging(space: SearchSpace | Network, dataset: Dataset) -> bool:
    """Return whether the user has left the model's form to us, and kriging can be afforded."""
    is_open = isinstance(space, SearchSpace) and space.is_open
    return is_open and dataset.rows <= MOST_KRIGING_ROWS and dataset.shape.input_shape[0] <= MOST_INPUTS


def starts(space: SearchSpace | Network, equations: int, count: int | None) -> list[Start]:
    """Return the networks to train, at least `count` of them, and the likeliest to be good first."""
    if (net := _given(space)) is not None:
        usual = [Start(net, QUIET), Start(net, NOISY), Start(net, QUIET)]
    else:
        assert isinstance(space, SearchSpace)
        shallow, deep = (_sized(space, equations, depth) for depth in (1, 2))
        linear = space.network([], "tanh")
        usual = [Start(shallow, QUIET, BELOW), Start(deep, QUIET, ABOVE), Start(linear, NOISY)]
    return usual + [usual[number % 2] for number in range((count or 0) - len(usual))]


def count_equations(rows: int, dataset: Dataset) -> int:
    """Return the number of values and derivatives, known or not, in this many of the dataset's rows."""
    shape = dataset.shape
    return rows * shape.outputs * (1 + shape.input_shape[0] if dataset.has_gradients else 1)


def is_affordable(net: Network, equations: int) -> bool:
    return _work(net, equations) <= MOST_WORK and equations * net.size <= MOST_JACOBIAN_ENTRIES


def is_cheap(net: Network, equations: int) -> bool:
    """Return whether the network is worth training by the evidence beside kriging."""
    return net.outputs <= MOST_SEPARATE_OUTPUTS and _work(net, equations) <= 3 * USUAL_WORK


def _given(space: SearchSpace | Network) -> Network | None:
    """Return the network whose layers the user gave, if there is one."""
    if isinstance(space, Network):
        return space
    return None if space.hidden_layers is None else space.network(space.hidden_layers, "tanh")


def _is_dense(space: SearchSpace | Network) -> bool:
    net = space if isinstance(space, Network) else space.networks(rows=0)[0]
    return len(net.input_shape) == 1 and all(isinstance(layer, Dense) for layer in net.layers)


def _sized(space: SearchSpace, equations: int, depth: int) -> Network:
    """Return the widest network of this depth that the equations call for and the usual work allows."""
    wanted = round(UNITS * max(1, equations / EQUATIONS) ** (1 / 3))
    for units in range(wanted, FEWEST_UNITS - 1, -1):
        net = space.network([str(units // depth)] * depth, "tanh")
        if _work(net, equations) <= USUAL_WORK:
            break
    return net


def _work(net: Network, equations: int) -> int:
    """Return the multiply-adds in a Gram matrix, which is taken on the shorter side of the Jacobian."""
    shorter, longer = sorted((equations, net.size))
    return shorter * shorter * longer
