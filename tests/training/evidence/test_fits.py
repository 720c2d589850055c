"""Whole fits by the evidence."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import agd
from agd.model.error_bars.posterior import Posterior
from agd.training.evidence import candidates, likelihood
from agd_kernels.cpu.backend import CpuBackend
from tests.fits import prepare

random = np.random.default_rng(0)
LOW, HIGH = np.array([1e-3, 10, -1e6]), np.array([2e-3, 30, 1e6])
X, NEW = (random.uniform(LOW, HIGH, size=(rows, 3)) for rows in (25, 400))
NET = agd.mlp([3, 6, 1])


def law(X):
    """The last input has no effect."""
    return X[:, 1] ** 1.5 * np.sin(1e3 * X[:, 0])


def slopes(X):
    return np.stack([law(X + step).imag / 1e-30 for step in 1e-30j * np.eye(3)], axis=1)


Y = law(X)


def error_of(model):
    return np.sqrt(np.mean((model.predict(NEW) - law(NEW)) ** 2)) / Y.std()


def regressor(**options):
    return agd.MLPRegressor(random_state=0, **options)


def went_by_evidence(model):
    return isinstance(model._error_bars, Posterior)


@pytest.fixture(scope="module")
def default():
    return regressor().fit(X, Y)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(candidates, "NETWORK_ITERATIONS", 12)
    monkeypatch.setattr(candidates, "STAGE_ITERATIONS", (6, 2))


@pytest.mark.filterwarnings("ignore:X has values far outside")
def test_few_exact_runs_give_a_close_fit_with_error_bars_that_hold(default):
    lower, upper = default.predict_interval(NEW)
    assert error_of(default) < 3e-3
    assert np.mean((lower < law(NEW)) & (law(NEW) < upper)) > 0.85
    assert np.median(upper - lower) < 0.02 * Y.std()
    assert (
        default.predict_std(X).mean() < default.predict_std(NEW).mean() < default.predict_std(2 * NEW).mean()
    )
    np.testing.assert_allclose(upper - lower, 2 * 1.959964 * default.predict_std(NEW), rtol=1e-5)


def test_error_bars_allow_for_kriging_with_more_parameters_than_runs():
    rows = np.random.default_rng([10, 25]).uniform(-1, 1, (1025, 9))
    y = (
        np.prod((rows + 3 + np.arange(9)) ** (1.3 * np.cos(np.arange(9))), axis=1)
        + rows[:, 0] * rows[:, 3] / 50
    )
    lower, upper = regressor().fit(rows[:25], y[:25]).predict_interval(rows[25:])
    assert np.mean((lower < y[25:]) & (y[25:] < upper)) > 0.8


def test_the_released_members_describe_the_first_network(default):
    model = default.model_
    assert model._krigings
    assert model.theta.shape == model.result.x.shape == model.result.jac.shape == (model.net.size,)
    best = min(model.path, key=lambda record: record.validation_loss)
    assert (model.C, model.result.nit, len(model.path)) == (best.C, best.iteration, 3)
    values = NEW
    for W, b in zip(default.coefs_[:-1], default.intercepts_, strict=False):
        values = np.tanh(values @ W + b)
    values = values @ default.coefs_[-1] + default.intercepts_[-1]
    assert np.std(values[:, 0] - law(NEW)) < 0.1 * Y.std()
    assert (default.predict(NEW, return_std=True)[1] > 0).all()


def test_one_row_and_the_input_gradient(default):
    np.testing.assert_array_equal(
        [default.predict(row[None])[0] for row in NEW[:9]], default.predict(NEW[:9])
    )
    errors = (default.input_gradient(NEW)[:, 0] - slopes(NEW)) * (HIGH - LOW)
    assert np.abs(errors).mean() < 0.02 * Y.std()


def test_minimising_a_surrogate_ends_in_success():
    runs = np.random.default_rng(0).uniform(0, 10, size=(30, 2))
    y = ((runs - [3, 7]) ** 2).sum(axis=1)
    # The first computes in float32, and the second sums terms that cancel.
    for model in (
        regressor(hidden_layer_sizes=8, activation="tanh", C=1e5).fit(runs, y),
        regressor().fit(runs, y),
    ):
        for start in runs[:8]:
            best = agd.minimize(
                lambda x, model=model: model.predict(x[None])[0],
                start,
                jac=lambda x, model=model: model.input_gradient(x[None])[0, 0],
                bounds=agd.Bounds(0, 10),
            )
            assert best.success, best.message
            np.testing.assert_allclose(best.x, [3, 7], atol=0.5)


def test_files_and_pickles_keep_kriging_and_error_bars(default, tmp_path):
    default.save(tmp_path / "model.agd")
    pickled = pickle.dumps(default)
    assert b"agd.model" not in pickled
    for twin in (agd.load(tmp_path / "model.agd"), pickle.loads(pickled)):
        np.testing.assert_array_equal(twin.predict(NEW), default.predict(NEW))
        np.testing.assert_allclose(twin.predict_std(NEW), default.predict_std(NEW), rtol=1e-3)


def test_gradients_cut_the_error_even_if_some_are_unknown():
    gradients = slopes(X[:8])
    gradients[::3, 1] = np.nan
    assert error_of(regressor().fit(X[:8], Y[:8], gradients=gradients)) < 0.3 * error_of(
        regressor().fit(X[:8], Y[:8])
    )


def test_noise_is_measured_and_copied_rows_do_not_hide_it():
    rows = NEW[:60]
    y = law(rows) + 5 * np.random.default_rng(1).normal(size=60)
    once, thrice = regressor().fit(rows, y), regressor().fit(np.tile(rows, (3, 1)), np.tile(y, 3))
    assert np.median(once.predict_std(NEW)) == pytest.approx(5, rel=0.25)
    assert error_of(once) * Y.std() < 2.5
    np.testing.assert_allclose(thrice.predict(NEW), once.predict(NEW), atol=0.2)


def test_repeated_runs_with_a_category_go_by_the_evidence(brief):
    pd = pytest.importorskip("pandas")
    runs = pd.DataFrame(X, columns=["a", "b", "c"]).assign(alloy=np.resize(["steel", "brass"], len(X)))
    fitted = regressor().fit(pd.concat([runs] * 3), np.tile(Y, 3))
    assert isinstance(fitted.model_._error_bars, Posterior)


def test_runs_that_were_written_again_with_fewer_digits_are_copies(default):
    rows, y = (np.concatenate([each, np.char.mod("%.7g", each).astype(float)]) for each in (X, Y))
    twice = regressor().fit(rows, y)
    assert len(twice.model_._krigings[0].processes[0].design.X) == 25
    assert error_of(twice) < 1.2 * error_of(default)


def test_copies_of_a_run_pool_the_gradients_that_they_know(brief):
    whole = slopes(X[:8])
    halves = [np.where(is_known, whole, np.nan) for is_known in ([1, 0, 1], [0, 1, 1])]
    apart = regressor().fit(np.tile(X[:8], (2, 1)), np.tile(Y[:8], 2), gradients=np.vstack(halves))
    expected = regressor().fit(X[:8], Y[:8], gradients=whole).predict(X[:8] * 1.01)
    np.testing.assert_allclose(apart.predict(X[:8] * 1.01), expected, rtol=1e-4)


def test_replicates_with_few_distinct_targets_each_count(brief):
    levels = np.repeat([0.0, 1, 2], 60)[:, None]
    y = 1.0 * (np.tile(np.arange(60), 3) < 6 + 12 * levels[:, 0])
    np.testing.assert_allclose(regressor().fit(levels, y).predict(levels[::60]), [0.1, 0.3, 0.5], atol=0.04)


def test_a_frame_of_gradients_goes_by_its_names(brief):
    rows, gradients = (pd.DataFrame(each, columns=["a", "b", "c"]) for each in (X[:8], slopes(X[:8])))
    first, second = (
        regressor().fit(rows, Y[:8], gradients=each) for each in (gradients, gradients[["c", "a", "b"]])
    )
    np.testing.assert_array_equal(first.predict(rows), second.predict(rows))


def test_a_fit_compiles_no_kernels_and_still_checks_its_rows(brief, monkeypatch):
    monkeypatch.delattr(CpuBackend, "evaluator")
    assert went_by_evidence(regressor().fit(X, Y).model_)
    with pytest.raises(ValueError, match="gradients holds infinity"):
        regressor().fit(X, Y, gradients=np.full(X.shape, np.inf))


@pytest.mark.parametrize("constants", [1, 6])
def test_a_constant_output_does_not_spoil_another(default, constants):
    fitted = regressor().fit(X, np.column_stack([Y, np.full((25, constants), 7.0)]))
    values = fitted.predict(NEW)
    assert np.std(values[:, 0] - law(NEW)) < 1.5 * error_of(default) * Y.std()
    np.testing.assert_array_equal(values[:, 1:], 7)
    np.testing.assert_array_equal(fitted.predict_std(NEW)[:, 1:], 0)


def test_weights_are_copies_and_a_light_row_counts_for_little(brief):
    counts = np.arange(25) % 3
    weighted = regressor().fit(X, Y, sample_weight=counts)
    copied = regressor().fit(X.repeat(counts, axis=0), Y.repeat(counts))
    np.testing.assert_allclose(weighted.predict(NEW), copied.predict(NEW), rtol=1e-6)
    wrong = Y + 20 * (np.arange(25) == 0)
    light, heavy = (regressor().fit(X, wrong, np.append(weight, np.ones(24))) for weight in (1e-9, 1))
    assert error_of(light) < error_of(heavy) / 2


def test_each_of_a_few_outputs_has_its_own_noise():
    y = np.column_stack([Y, X[:, 2] / 1e6 + 0.3 * np.random.default_rng(1).normal(size=25)])
    exact, noisy = np.median(regressor().fit(X, y).predict_std(NEW), axis=0)
    assert exact < 0.01 * Y.std()
    assert noisy == pytest.approx(0.3, rel=0.4)


def test_an_output_that_is_linear_does_not_spoil_another():
    fitted = regressor().fit(X, np.column_stack([Y, X[:, 1]]))
    assert np.std(fitted.predict(NEW)[:, 0] - law(NEW)) < 3e-3 * Y.std()
    assert np.median(fitted.predict_std(NEW)[:, 0]) < 3e-3 * Y.std()


def test_many_outputs_share_one_process():
    def field(X):
        return np.sin(1e3 * X[:, :1] + np.arange(40) / 10) * X[:, 1:2]

    fitted = regressor().fit(X, field(X))
    assert [len(kriging.processes) for kriging in fitted.model_._krigings] in ([1], [1, 1])
    assert np.std(fitted.predict(NEW) - field(NEW)) < 0.01 * field(X).std()
    assert fitted.predict_std(NEW).shape == (400, 40)


def test_a_limit_that_many_rows_reach_is_not_warped_away():
    y = np.maximum(Y, np.median(Y))
    assert regressor().fit(X, y).score(NEW, np.maximum(law(NEW), np.median(Y))) > 0.9


@pytest.mark.parametrize("count", [1, 4])
def test_n_networks_is_that_many_networks_and_no_kriging(brief, count):
    model = regressor(n_networks=count).fit(X, Y).model_
    assert (len(model._members), model._krigings, went_by_evidence(model)) == (count, (), True)


def test_the_errors_are_those_of_rows_left_out():
    rows = np.vstack([NEW[:40], NEW[:5]])
    y = law(rows) + np.resize(5 * np.random.default_rng(1).normal(size=40), 45)
    fit = prepare(rows, y, classify=False)
    fitted = fit.run()
    errors = fitted.errors[:, 0] * fit.encoding.targets.deviation
    trained = fitted.model.predict(rows) - y
    np.testing.assert_array_equal(errors[40:], errors[:5])
    assert np.corrcoef(errors, trained)[0, 1] > 0.9
    assert 1.05 * trained.std() < errors.std() < 1.3 * 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_train_takes_unscaled_rows(dtype):
    model = agd.train(NET, X.astype(dtype), Y, C="evidence")
    assert (model.net, model.theta.dtype, model._others, model._krigings) == (NET, dtype, (), ())
    assert error_of(model) < 0.01
    assert 0 < np.median(model.predict_std(NEW)) < 0.01 * Y.std()
    effects = np.abs(NET.unpack(model.theta)[0][0]).max(axis=1) * (HIGH - LOW)
    assert effects[2] < 0.1 * effects[:2].min()


def test_every_backend_gives_the_same_fit(backend, brief):
    options = {"backend": backend.kernels, "gradients": backend.asarray(slopes(X[:6]))}
    found = regressor(backend=options.pop("backend")).fit(
        backend.asarray(X[:6]), backend.asarray(Y[:6]), **options
    )
    expected = regressor().fit(X[:6], Y[:6], gradients=slopes(X[:6]))
    assert found.model_._krigings
    for method in ("predict", "predict_std", "input_gradient"):
        values = backend.numpy(getattr(found, method)(backend.asarray(NEW[:5])))
        np.testing.assert_allclose(values, getattr(expected, method)(NEW[:5]), rtol=1e-3)


def test_a_warm_start_goes_on_by_the_evidence(default):
    warm = pickle.loads(pickle.dumps(default)).set_params(warm_start=True, max_iter=4)
    warm.fit(np.vstack([X, NEW[:15]]), np.append(Y, law(NEW[:15])))
    assert (warm.n_iter_, went_by_evidence(warm.model_)) == (4, True)
    assert error_of(warm) < error_of(default)
    first = agd.train(NET, X, Y, C="evidence", max_iter=20)
    assert error_of(agd.train(NET, X, Y, init=first)) < error_of(first) / 2


def press_ctrl_c(monkeypatch, owner, name, after):
    calls, original = itertools.count(), getattr(owner, name)

    def pressed(*arguments):
        if next(calls) == after:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, name, pressed)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(candidates.NetworkEvidence, "reestimated"), (likelihood.Likelihood, "value_and_grad")],
)
def test_ctrl_c_leaves_a_model_and_a_checkpoint_that_resumes(brief, monkeypatch, tmp_path, owner, name):
    fit = prepare(X, Y, classify=False)
    press_ctrl_c(monkeypatch, owner, name, after=2)
    cut = fit.run(checkpoint=tmp_path / "fit")
    assert (cut.interrupted, cut.model.result.message) == (True, "interrupted")
    assert error_of(cut.model) < 0.5
    resumed = fit.run(checkpoint=tmp_path / "fit").model
    np.testing.assert_array_equal(resumed.predict(NEW), fit.run().model.predict(NEW))


def test_ctrl_c_while_kriging_is_conditioned_leaves_the_networks(brief, monkeypatch):
    press_ctrl_c(monkeypatch, likelihood.Likelihood, "process", after=0)
    cut = prepare(X, Y, classify=False).run()
    assert (cut.interrupted, cut.model._krigings) == (True, ())
    assert error_of(cut.model) < 0.5


def test_budgets_and_the_callback_end_the_fit():
    assert regressor(max_time=0).fit(X, Y).model_.result.status is agd.Status.MAX_TIME
    assert agd.train(NET, X, Y, C="evidence", max_evals=9).result.nfev == 9
    stopped = agd.train(NET, X, Y, C="evidence", callback=lambda record: record.iteration == 3).result
    assert (stopped.status, stopped.nit) == (agd.Status.CALLBACK, 3)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"loss": "huber"}, {}, "a loss other than"),
        ({"method": "lbfgs"}, {}, "a method other than"),
        ({"tol": 0.1}, {}, "tol"),
        ({}, {"validation": 0.2}, "validation"),
        ({}, {"groups": np.arange(25) // 2}, "groups"),
    ],
)
def test_what_the_evidence_cannot_honour_is_refused_or_left_to_held_out_rows(options, data, message):
    with pytest.raises(ValueError, match=f"C='evidence' cannot go with {message}"):
        regressor(C="evidence", **options).fit(X, Y, **data)
    assert not went_by_evidence(regressor(max_time=0, **options).fit(X, Y, **data).model_)


def test_classes_and_large_fits_are_refused():
    with pytest.raises(ValueError, match="cannot go with classes"):
        agd.MLPClassifier(C="evidence").fit(X, Y > 50)
    with pytest.raises(ValueError, match="is for small fits"):
        agd.train(agd.mlp([3, 400, 400, 1]), NEW, law(NEW), C="evidence")
