"""Ordinary dirt does no harm. On the clean rows, R² is about 0.945."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import agd
from tests.fits import prepare

FAR = "far outside the training range"


def table(rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    return X, 2 * X[:, 0] - X[:, 1] + np.sin(2 * X[:, 2]) + 0.5 * random.normal(size=rows)


X, Y = table(300, 0)
NEW = table(1000, 1)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def spoilt(values, at, value=9999):
    values = values.copy()
    values[at] = value
    return values


def small(**options):
    return agd.MLPRegressor(16, "tanh", n_networks=1, random_state=0, **options)


def linear():
    return agd.MLPRegressor((), C=1e6, random_state=0)


def as_dask_frame(rows):
    return dd.from_pandas(pd.DataFrame(rows), npartitions=3)


PLACES = pytest.mark.parametrize(
    "place",
    [np.asarray, pd.DataFrame, lambda rows: da.from_array(rows, 70), as_dask_frame],
    ids=["array", "frame", "dask", "dask frame"],
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("agd.distributed.loading.JOINED_VALUES", 1)


@pytest.mark.parametrize(("rows", "value"), [(7, 9999), (slice(0, 30), 40)])
def test_outliers_in_y_do_no_harm_to_hubers_loss(rows, value):
    assert small(loss="huber").fit(X, spoilt(Y, rows, value)).score(*NEW) > 0.9


def test_an_outlier_in_x_does_no_harm():
    assert small().fit(spoilt(X, (7, 0)), Y).score(*NEW) > 0.9


@PLACES
def test_outliers_do_not_set_the_scale(place):
    rows, y = spoilt(spoilt(X, (slice(20), 0), -9999), (77, 2), 1e300), spoilt(Y, 150)
    encoding = prepare(place(rows), y, False, loss="huber").encoding
    others = [X[20:, 0], X[:, 1], np.delete(X[:, 2], 77)]
    assert encoding.inputs.mean == pytest.approx([column.mean() for column in others])
    assert encoding.inputs.deviation == pytest.approx([column.std() for column in others])
    assert encoding.inputs.limits.tolist() == [
        [others[0].min(), -np.inf, -np.inf],
        [np.inf, np.inf, others[2].max()],
    ]
    assert encoding.targets.deviation == pytest.approx(np.delete(Y, 150).std())


def test_outliers_are_found_in_any_library(backend):
    limits = prepare(backend.asarray(spoilt(X, (7, 1))), Y, False).encoding.inputs.limits
    assert limits[1, 1] == pytest.approx(X[:, 1].max())


@PLACES
def test_an_outlier_in_y_is_a_warning_with_squared_loss(place):
    with pytest.warns(UserWarning, match="the target has outliers, such as 9999 .* 'huber'"):
        prepare(place(X), spoilt(Y, 7), False)


@pytest.mark.parametrize(
    "column",
    [
        X[:, 0],
        np.exp(X[:, 0]),
        10.0 ** (np.arange(300) % 6),
        np.where(X[:, 0] > 1.2, np.exp(X[:, 1]), 0),
        spoilt(spoilt(np.zeros(300), 3, 0.01), 4, 5),
    ],
    ids=["normal", "lognormal", "powers of ten", "mostly zero", "sparse"],
)
def test_a_clean_column_is_scaled_by_all_its_values(column):
    scaling = prepare(column[:, None], Y, False).encoding.inputs
    assert scaling.limits is None
    assert scaling.deviation == pytest.approx(column.std())


def test_an_extreme_input_that_the_target_follows_is_kept():
    rows = spoilt(X, (7, 0))
    assert linear().fit(rows, 2 * rows[:, 0]).predict([[5000, 0, 0]]) == pytest.approx(1e4, rel=1e-3)


def test_a_model_holds_its_inputs_within_the_limits(tmp_path):
    model = linear().fit(spoilt(X, (7, 0)), Y)
    assert model.coefs_[0][:2, 0] == pytest.approx([2, -1], abs=0.15)
    model.save(tmp_path / "model.agd")
    rows = np.array([[0.5, 0, 0], [X[:, 0].max(), 0, 0], [9999, 0, 0]])
    expected = rows[[0, 1, 1]] @ model.coefs_[0][:, 0] + model.intercepts_[0]
    for each in (model, agd.load(tmp_path / "model.agd"), pickle.loads(pickle.dumps(model))):
        assert each.predict(rows) == pytest.approx(expected, rel=1e-5)
        assert each.predict(rows[2:]) == each.predict(rows)[2]
    assert model.input_gradient(rows)[[0, 2], 0, 0] == pytest.approx([model.coefs_[0][0, 0], 0])
    with pytest.raises(ValueError, match="in row 1"):
        model.predict(spoilt(rows, (1, 0), np.inf))


def test_repeated_rows_do_as_well_as_each_once():
    once = small().fit(X[:100], Y[:100]).score(*NEW)
    assert small().fit(np.tile(X[:100], (5, 1)), np.tile(Y[:100], 5)).score(*NEW) > once - 0.03


@pytest.mark.parametrize("place", [np.asarray, pd.DataFrame, da.from_array])
def test_a_flag_set_in_one_row_keeps_its_coefficient(place):
    """Whichever fold holds that row out."""
    flags = np.eye(300)[:, :15]
    model = linear().fit(place(np.hstack([X, flags])), X[:, 0] + 5 * flags.sum(axis=1))
    assert model.coefs_[0][3:, 0] == pytest.approx(5, abs=0.05)


def test_every_category_is_known():
    kinds = [f"rare {row}" if row < 15 else "usual" for row in range(300)]
    [*_, feature] = prepare(FRAME.assign(kind=kinds), Y, False).encoding.features.columns
    assert set(feature.values) == set(kinds)


@pytest.mark.parametrize("names", [[2020, 2021, 2022], [0, 1, 2], [2, 0, 1], [0.5, ("a", 1), True]])
@pytest.mark.parametrize("place", [lambda frame: frame, lambda frame: dd.from_pandas(frame, 2)])
def test_columns_are_matched_by_names_that_are_not_text(names, place):
    frame = pd.DataFrame(X, columns=names)
    model = linear().fit(frame, Y)
    assert np.asarray(model.predict(place(frame.iloc[:, [1, 2, 0]]))) == pytest.approx(model.predict(X))


def test_other_numbered_columns_are_refused():
    model = linear().fit(pd.DataFrame(X, columns=[2020, 2021, 2022]), Y)
    with pytest.raises(ValueError, match="no column '2020'"):
        model.predict(pd.DataFrame(X, columns=[2021, 2022, 2023]))
    assert model.predict(pd.DataFrame(X)) == pytest.approx(model.predict(X))


def test_a_polars_frame_is_read_as_one_of_pandas():
    pl = pytest.importorskip("polars")
    cells = {
        "a": X[:, 0].tolist(),
        "count": [None if row % 7 == 0 else row % 5 for row in range(300)],
        "flag": [[True, False, None][row % 3] for row in range(300)],
        "town": [["Oslo", "Bonn", None, "Lyon"][row % 4] for row in range(300)],
        "day": pd.date_range("2020-01-01", periods=300).date.tolist(),
    }
    frame = pl.DataFrame(cells).with_columns(
        code=pl.Series([f"{row % 6}" for row in range(300)], dtype=pl.Categorical)
    )
    twin = pd.DataFrame(cells).assign(code=pd.Categorical(np.arange(300) % 6))
    model = linear().fit(frame, pl.Series(Y), validation=(frame[::-1], Y[::-1]))
    expected = linear().fit(twin, Y, validation=(twin[::-1], Y[::-1])).predict(twin)
    assert model.feature_names_in_.tolist() == frame.columns
    for each in (model, model.model_):
        assert each.predict(frame.select(frame.columns[::-1])) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, rows: model.predict(rows),
        lambda model, rows: model.predict(rows[7:8]),
        lambda model, rows: model.predict(np.tile(rows, (2500, 1))),
        lambda model, rows: model.predict(rows, return_std=True),
        lambda model, rows: model.predict(da.from_array(rows)).compute(),
        lambda model, rows: model.input_gradient(rows),
        lambda model, rows: model.score(rows, Y),
    ],
)
def test_far_inputs_are_one_warning(call):
    model = linear().fit(FRAME, Y)
    call(model, 1.5 * X)
    with pytest.warns(UserWarning, match=f"{FAR} in column 'b';") as caught:
        call(model, spoilt(X, (7, 1), 20))
    assert len(caught) == 1


@pytest.mark.parametrize("method", ["predict_std", "predict_interval"])
def test_error_bars_warn_once_of_far_inputs(method):
    model = linear().fit(FRAME, Y, validation=0.2)
    with pytest.warns(UserWarning, match=FAR) as caught:
        getattr(model, method)(spoilt(X, (7, 1), 20))
    assert len(caught) == 1


@pytest.mark.parametrize("loss", ["cross_entropy", "squared"])
def test_far_inputs_have_probabilities(loss):
    model = agd.MLPClassifier(8, "relu", C=1e4, loss=loss, max_iter=50, random_state=0)
    model.fit(X, np.digitize(Y, [-1, 1]))
    rows = np.outer([1e9, 1e30, 3e38, 1e300], [1, -1, 0])
    with pytest.warns(UserWarning, match=FAR):
        assert model.predict_proba(rows) == pytest.approx(np.eye(3)[[2] * 4])


@pytest.mark.parametrize(("dtype", "kind"), [("Int64", "i"), ("UInt8", "u"), ("boolean", "b")])
@pytest.mark.parametrize("lazy", [False, True])
def test_nullable_labels_keep_their_kind(dtype, kind, lazy):
    y = pd.Series(Y > 0).astype(dtype)
    rows, labels = (dd.from_pandas(each, 2) if lazy else each for each in (FRAME, y))
    model = agd.MLPClassifier((), C=100.0).fit(rows, labels)
    assert model.classes_.dtype.kind == model.predict(FRAME).dtype.kind == kind
    assert model.score(rows, labels) > 0.8
    assert model.fit(FRAME, y.array).classes_.dtype.kind == kind
    with pytest.raises(ValueError, match="row 5"):
        model.fit(FRAME, y.mask(y.index == 5))


def test_a_wide_frame_is_read_in_batches_and_encoded_as_its_array(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(30, 5000))
    monkeypatch.setattr("agd.data.files.tables.cells.numbers", pytest.fail)
    found = prepare(pd.DataFrame(rows), rows[:, 0], False)
    np.testing.assert_allclose(found.X, prepare(rows, rows[:, 0], False).X, atol=1e-6)
    np.testing.assert_array_equal(found.encoding.select(pd.DataFrame(rows), (5000,))[:], rows)


def test_amounts_given_to_a_classifier_are_a_warning():
    X = np.random.default_rng(0).normal(size=(60, 2))
    classifier = agd.MLPClassifier((), C=1.0, max_iter=1)
    with pytest.warns(UserWarning, match="31 different numbers in 60 rows.*use a regressor"):
        classifier.fit(X, np.arange(60) % 31)
    assert len(classifier.fit(X, np.arange(60) % 30).classes_) == 30
    assert len(classifier.fit(X, (np.arange(60) % 31).astype(str)).classes_) == 31


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_missing_values_in_an_array_point_to_data_frames(kind):
    X = np.ones((5, 2))
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match="row 3; in a data frame, missing values are filled"):
        agd.MLPRegressor().fit(kind(X), np.arange(5.0))
