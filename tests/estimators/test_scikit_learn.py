"""The estimators keep scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import agd

X = np.random.default_rng(0).normal(size=(80, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1]
RANDOM_FOLDS = "held-out rows are drawn at random; the objective's own test covers this equivalence"


def expected_failures(_):
    return {f"check_sample_weight_equivalence_on_{kind}_data": RANDOM_FOLDS for kind in ("dense", "sparse")}


def with_checks(**options):
    # Few iterations, since the checks fit hundreds of times.
    estimators = [agd.MLPRegressor(max_iter=4, **options), agd.MLPClassifier(max_iter=4, **options)]
    return parametrize_with_checks(estimators, expected_failed_checks=expected_failures)


@with_checks(C=1000.0)
def test_checks_at_one_penalty(estimator, check):
    check(estimator)


@pytest.mark.slow
@with_checks()
def test_checks_with_the_default_search(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["MLPRegressor", "MLPClassifier"])
def test_pickles_and_clones(kind):
    y = Y if kind == "MLPRegressor" else Y > 0
    fitted = getattr(agd, kind)(max_iter=3, random_state=1).fit(X, y)
    for twin in (pickle.loads(pickle.dumps(fitted)), clone(fitted).fit(X, y)):
        np.testing.assert_array_equal(twin.predict(X), fitted.predict(X))


def test_a_search_in_two_processes_over_a_pipeline():
    pipeline = make_pipeline(PCA(3), agd.MLPRegressor(8, "tanh", max_iter=50, random_state=0))
    search = GridSearchCV(pipeline, {"mlpregressor__C": [1e-3, 1e3]}, cv=2, n_jobs=2).fit(X, Y)
    assert search.best_params_ == {"mlpregressor__C": 1e3}
    assert search.best_score_ > 0.7


@pytest.mark.parametrize("kind", [agd.MLPRegressor, agd.MLPClassifier])
def test_each_parameter_of_scikit_learns_mlp_is_taken_or_refused_with_advice(kind):
    theirs = getattr(neural_network, kind.__name__)().get_params()
    lacking = theirs.keys() - kind().get_params().keys()
    assert "alpha" in lacking
    for name in lacking:
        with pytest.raises(TypeError, match=f"agd's MLP takes no {name}; "):
            kind(**{name: theirs[name]})
