import numpy as np
import pandas as pd
import pytest

from agd.training import chunks
from agd.training.encoding import Columns
from agd.training.scaled import prepare

X = np.random.default_rng(0).normal(size=(200, 2))
Y = np.sin(X[:, 0]) + X[:, 1]


def fit(X, y, **options):
    return prepare(X, y, classify=False, words=["8"], **options).run(max_iter=40)


@pytest.fixture(scope="module")
def model():
    return fit(X, Y, columns=Columns(("a", "y", "b"), (0, 2), (1,)))


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9), (1e200, 0), (1e-200, 0)])
def test_units_do_not_matter(scale, shift):
    inputs = X * [scale, 1 / scale] + shift
    predicted = (fit(inputs, Y * scale + shift).predict(inputs) - shift) / scale
    assert np.sqrt(np.mean((predicted - Y) ** 2)) < 0.1 * Y.std()


def test_a_constant_column_is_ignored_whatever_it_later_holds():
    model = fit(np.column_stack([X, np.resize([0.3, 0.1 + 0.2], 200), np.zeros(200)]), Y)
    predicted = model.predict(np.column_stack([X, np.full(200, 1e9), np.ones(200)]))
    assert np.sqrt(np.mean((predicted - Y) ** 2)) < 0.1 * Y.std()


def test_a_constant_target_is_predicted_exactly():
    assert set(fit(X, np.full(200, 0.1)).predict(X)) == {0.1}


def test_scaling_never_sees_the_held_out_rows():
    plain = prepare(X, Y, classify=False)
    inputs, y = X.copy(), Y.copy()
    inputs[plain.split.held_out] = y[plain.split.held_out] = 1e6
    spoilt, rows = prepare(inputs, y, classify=False), plain.split.training
    np.testing.assert_array_equal(spoilt.X[rows], plain.X[rows])
    np.testing.assert_array_equal(spoilt.y[rows], plain.y[rows])


def test_scaling_runs_where_X_is(backend, model):
    np.testing.assert_allclose(backend.numpy(model.predict(backend.asarray(X))), model.predict(X), atol=1e-5)


def test_a_data_frame_is_matched_by_name(model):
    frame = pd.DataFrame({"note": "text", "B": X[:, 1], "a": X[:, 0]})
    np.testing.assert_array_equal(model.predict(frame), model.predict(X))
    with pytest.raises(ValueError, match="X has no column 'a'"):
        model.predict(frame.drop(columns="a"))


def test_statistics_are_the_same_in_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1)
    fit = prepare(X, Y, classify=False)
    np.testing.assert_allclose(fit.encoding.inputs.mean, X[fit.split.training].mean(axis=0))
    np.testing.assert_allclose(fit.encoding.inputs.deviation, X[fit.split.training].std(axis=0))


@pytest.mark.parametrize(("scale", "shift"), [(255, 0), (1e-100, 0), (1, 1e9)])
def test_the_units_of_pixels_do_not_matter(scale, shift):
    images = X.reshape(200, 2, 1, 1) * scale + shift
    predicted = fit(images, Y).predict(images)
    assert np.sqrt(np.mean((predicted - Y) ** 2)) < 0.2 * Y.std()


def test_blank_images_are_refused():
    with pytest.raises(ValueError, match="every pixel of the training images is 7"):
        prepare(np.full((200, 4, 4, 1), 7, np.uint8), Y, classify=False)
