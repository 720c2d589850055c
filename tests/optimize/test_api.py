"""Arguments, counts, budgets and everyone who watches a run."""

import io
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der

import agd
from agd import Status
from agd.optimize import Interrupted, Options, StopReason, solve
from agd.optimize.api import prepared
from tests.backends import BACKENDS
from tests.optimize.problems import ROSENBROCK_START, network

NUMPY = BACKENDS["numpy"]()


def never(*arguments):
    pytest.fail("evaluated before the arguments were checked")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x0": [1, np.nan]}, ValueError, "nan at position 1"),
        ({"x0": [np.inf]}, ValueError, "inf at position 0"),
        ({"x0": []}, ValueError, "at least one"),
        ({"x0": [1j]}, TypeError, "complex"),
        ({"x0": "12"}, TypeError, "x0 must hold"),
        ({"fun": 3}, TypeError, "fun must be callable"),
        ({"maxiter": 5}, TypeError, "maxiter"),
        ({"method": "L-BFGS-B"}, ValueError, "'lbfgs'.*got 'L-BFGS-B'"),
        ({"method": agd.LBFGS}, TypeError, "method must be"),
        ({"method": "lm"}, ValueError, "needs a network objective"),
        ({"method": "gauss-newton"}, ValueError, "needs a network objective"),
        ({"method": "bfgs", "bounds": [(0, 1)]}, ValueError, "cannot honour bounds"),
        ({"method": "lbfgs", "hessp": never}, ValueError, "only method 'newton-cg'"),
        ({"line_search": "wolfe"}, TypeError, "line_search"),
        ({"line_search": agd.Wolfe}, TypeError, "line_search"),
        ({"jac": "2-point"}, TypeError, "jac must be"),
        ({"tol": -1}, ValueError, "tol"),
        ({"tol": np.nan}, ValueError, "tol"),
        ({"max_iter": 2.5}, TypeError, "max_iter"),
        ({"max_evals": 0}, ValueError, "max_evals"),
        ({"max_time": -1}, ValueError, "max_time"),
        ({"callback": 1}, TypeError, "callback"),
        ({"progress": "yes"}, TypeError, "progress"),
    ],
)
def test_bad_arguments_raise_before_any_work(options, error, message):
    with pytest.raises(error, match=message):
        agd.minimize(**{"fun": never, "x0": [1.0], **options})


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (agd.LBFGS, {"memory": 0}),
        (agd.GaussNewton, {"sample": 0}),
        (agd.GaussNewton, {"sample": 2.5}),
        (agd.Backtracking, {"beta": 1}),
        (agd.Backtracking, {"nu": 0.5}),
        (agd.Wolfe, {"eta": 1e-5}),
    ],
)
def test_bad_options_of_a_method_or_search_are_refused(kind, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        kind(**options)


@pytest.mark.parametrize(
    ("fun", "jac", "error", "message"),
    [
        (lambda x: x, None, ValueError, "one number, got shape"),
        (lambda x: None, None, TypeError, "real number"),
        (lambda x: 1j * x[0], None, TypeError, "real number"),
        (lambda x: (1.0, x), None, TypeError, "pass jac=True"),
        (lambda x: 1.0, True, TypeError, "value, gradient"),
        (rosen, lambda x: None, TypeError, "the gradient"),
    ],
)
def test_a_function_that_returns_the_wrong_thing_is_told_so(fun, jac, error, message):
    with pytest.raises(error, match=message):
        agd.minimize(fun, [1.0, 2.0], jac=jac)


def test_a_network_objective_takes_no_derivatives():
    with pytest.raises(ValueError, match="takes no jac"):
        agd.minimize(*network(NUMPY), jac=never)


def test_integers_become_float64_and_args_are_passed(backend):
    result = agd.minimize(lambda x, a: (x - a) @ (x - a), backend.asarray([1, 2]), args=(0.5,))
    assert backend.numpy(result.x).dtype == np.float64
    assert_allclose(backend.numpy(result.x), 0.5)


def test_torch_autograd_may_supply_the_gradient():
    torch = pytest.importorskip("torch")

    def function(x):
        value = ((x.requires_grad_() - 2) ** 2).sum()
        return value, torch.autograd.grad(value, x)[0]

    result = agd.minimize(function, torch.zeros(3, requires_grad=True), jac=True)
    assert not result.x.requires_grad
    assert_allclose(result.x, 2, rtol=1e-5)


@pytest.mark.parametrize("differences", [False, True])
def test_every_call_is_counted(differences):
    values, gradients = [], []
    jac = None if differences else lambda x: gradients.append(x) or rosen_der(x)
    result = agd.minimize(lambda x: values.append(x) or rosen(x), ROSENBROCK_START, jac=jac)
    assert result.nfev == len(values)
    assert differences or result.njev == len(gradients)
    assert_allclose(result.jac, rosen_der(result.x), atol=1e-8)
    assert [record.iteration for record in result.history] == list(range(result.nit + 1))


@pytest.mark.parametrize("solver", [agd.minimize, agd.least_squares])
def test_finite_differences_of_many_variables_warn_at_the_call(solver):
    with pytest.warns(UserWarning, match="2000 evaluations") as caught:
        solver(rosen, np.zeros(1000), max_evals=1)
    assert caught[0].filename == __file__


def test_max_time_is_checked_inside_an_iteration():
    result = agd.minimize(lambda x: time.sleep(0.01) or rosen(x), np.zeros(50), max_time=0.03)
    assert (result.status, result.fun) == (Status.MAX_TIME, 49)
    assert result.nfev <= 3


def stop_by_raising(record):
    if record.iteration == 3:
        raise StopIteration


@pytest.mark.parametrize(
    "callback", [stop_by_raising, lambda r: r.iteration == 3, lambda r: np.int8(r.iteration) == 3]
)
def test_a_callback_stops_the_run(callback):
    result = agd.minimize(rosen, ROSENBROCK_START, callback=callback)
    assert (result.status, result.success, result.nit) == (Status.CALLBACK, False, 3)


def test_a_callback_that_returns_a_count_does_not():
    assert agd.minimize(rosen, ROSENBROCK_START, callback=lambda r: io.StringIO().write("x")).success


class Patience:
    def __init__(self):
        self.points = []

    def validation_loss(self, x):
        self.points.append(x)
        return 10.0 * len(self.points)

    def stop_reason(self):
        return "no longer improving" if len(self.points) == 3 else None


def test_a_watcher_scores_each_record_and_ends_the_run(capsys):
    f, theta = network(NUMPY)
    watcher = Patience()
    run = prepared(f, theta, Options(progress=True), watcher)
    result = run.finish()
    assert run.stop_reason is StopReason.EARLY_STOPPING
    assert (result.status, result.message) == (Status.CALLBACK, "no longer improving")
    assert [record.validation_loss for record in result.history] == [10, 20, 30]
    assert [f.value(x) for x in watcher.points] == [record.fun for record in result.history]
    out, err = capsys.readouterr()
    assert (out, "\r" in err) == ("", False)
    assert "iteration 2" in err.splitlines()[-1]
    assert "held-out loss 30" in err


@pytest.mark.parametrize(("stops", "reason"), [(True, StopReason.CALLBACK), (False, None)])
def test_a_run_knows_whether_the_callback_stopped_it(stops, reason):
    run = prepared(*network(NUMPY), Options(max_iter=2, callback=lambda record: stops), None)
    run.finish()
    assert run.stop_reason is reason


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    agd.minimize(rosen, ROSENBROCK_START, max_iter=5, progress=True)
    assert "5/5" in terminal.getvalue().split("\r")[-1]


def test_ctrl_c_carries_the_best_point():
    seen = []

    def interrupted(x):
        if len(seen) == 4:
            raise KeyboardInterrupt
        return rosen(x)

    with pytest.raises(Interrupted) as caught:
        agd.minimize(interrupted, ROSENBROCK_START, callback=seen.append)
    assert_array_equal(caught.value.result.x, seen[-1].x)


@pytest.mark.parametrize(
    ("hidden", "rows", "options", "method"),
    [
        (100, 10, {"dtype": np.float32}, "bfgs"),
        (100, 10, {"loss": "cross_entropy"}, "lbfgs"),
        (500, 1000, {}, "bfgs"),
        (500, 1000, {"dtype": np.float32}, "lbfgs"),
        (500, 100, {}, "lbfgs"),
        (2000, 3000, {}, "lbfgs"),
    ],
)
def test_auto_on_networks(hidden, rows, options, method):
    f, theta = network(NUMPY, (2, hidden, 2 if "loss" in options else 1), rows, **options)
    assert agd.minimize(f, theta, max_iter=0).method == method


def test_auto_on_functions_and_with_held_out_rows():
    chosen = [agd.minimize(rosen, np.zeros(n), jac=rosen_der, max_iter=0).method for n in (1000, 1001)]
    assert chosen == ["bfgs", "lbfgs"]
    assert solve(*network(NUMPY, (2, 500, 1), 1000), Options(max_iter=0), Patience()).method == "lbfgs"


@pytest.mark.parametrize("solver", [agd.minimize, agd.least_squares])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"options": {"maxiter": 5}}, "takes no options; give max_iter"),
        ({"constraints": []}, "bounds alone"),
        ({"xtol": 1e-8}, "use tol"),
        ({"max_nfev": 100}, "use max_evals"),
        ({"method": "L-BFGS-B"}, "its name here is 'lbfgs'"),
        ({"method": "Nelder-Mead"}, "leave it out"),
        ({"bounds": ([0, 0, 0], [2, 2, 2])}, r"agd.Bounds\(lowers, uppers\)"),
    ],
)
def test_scipys_arguments_are_refused_with_what_to_use(solver, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        solver(never, [1.0, 1.0, 1.0], **options)
