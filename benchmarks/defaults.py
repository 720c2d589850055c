"""The estimators' defaults beside scikit-learn's models, on rows that no fit has seen.

python -m benchmarks.defaults [uci] [plain] [letters] [large] [--splits N]
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, linear_model, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import agd
from benchmarks.reference import data_folder
from benchmarks.timing import duration, print_table, processor


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    test_X: np.ndarray
    test_y: np.ndarray


class Score(NamedTuple):
    """`error` is the RMSE, or the log-loss."""

    error: float
    accuracy: float
    seconds: float

    def __str__(self) -> str:
        return f"{self.error:.3g}" + ("" if np.isnan(self.accuracy) else f", {self.accuracy:.1%}")

    def timed(self) -> str:
        return f"{self} in {duration(self.seconds)}"


def scaled(model: Any, classify: bool) -> Any:
    model = make_pipeline(StandardScaler(), model)
    return model if classify else TransformedTargetRegressor(model, transformer=StandardScaler())


def models(classify: bool) -> dict[str, Any]:
    ours = agd.MLPClassifier if classify else agd.MLPRegressor
    mlp = neural_network.MLPClassifier if classify else neural_network.MLPRegressor
    boosting = ensemble.HistGradientBoostingClassifier if classify else ensemble.HistGradientBoostingRegressor
    linear = (
        linear_model.LogisticRegressionCV(scoring="neg_log_loss", max_iter=300)
        if classify
        else linear_model.RidgeCV(np.logspace(-3, 5, 33))
    )
    return {
        "agd": ours(random_state=0),
        "Ridge or logistic": scaled(linear, classify),
        "MLP, Adam": scaled(mlp(random_state=0), classify),
        "MLP, L-BFGS": scaled(mlp(solver="lbfgs", random_state=0), classify),
        "Boosting": boosting(random_state=0),
    }


def score(model: Any, splits: Iterable[Split]) -> Score:
    def on(split: Split) -> Score:
        began = time.perf_counter()
        model.fit(split.X, split.y)
        seconds, predicted = time.perf_counter() - began, model.predict(split.test_X)
        if not hasattr(model, "predict_proba"):
            return Score(np.sqrt(np.mean((predicted - split.test_y) ** 2)), np.nan, seconds)
        error = log_loss(split.test_y, model.predict_proba(split.test_X), labels=model.classes_)
        return Score(error, np.mean(predicted == split.test_y), seconds)

    return Score(*np.mean([on(split) for split in splits], axis=0))


def first(rows: int, X: np.ndarray, y: np.ndarray) -> list[Split]:
    return [Split(X[:rows], y[:rows], X[rows:], y[rows:])]


def folds(count: int, X: np.ndarray, y: np.ndarray) -> list[Split]:
    parts = KFold(5, shuffle=True, random_state=0).split(X)
    return [Split(X[train], y[train], X[test], y[test]) for train, test in parts][:count]


def uci_splits(name: str, count: int) -> Iterator[Split]:
    folder = data_folder() / "uci" / name
    table = np.loadtxt(folder / "data.txt")
    X, y = (table[:, np.loadtxt(folder / f"index_{part}.txt", dtype=int)] for part in ("features", "target"))
    for number in range(count):
        train, test = (np.loadtxt(folder / f"index_{part}_{number}.txt", int) for part in ("train", "test"))
        yield Split(X[train], y[train], X[test], y[test])


def letters() -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(data_folder() / "tables" / "letter-recognition.data")
    return table.drop(columns="Letter").to_numpy(float), table["Letter"].to_numpy(str)


def libsvm(name: str, features: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = datasets.load_svmlight_file(data_folder() / "libsvm" / name, n_features=features)
    return X.toarray(), y


def plain_sets(count: int) -> Iterator[tuple[str, bool, list[Split]]]:
    wine = pd.read_csv(data_folder() / "tables" / "winequality-white.csv", sep=";").to_numpy()
    yield "White wine", False, folds(count, wine[:, :-1], wine[:, -1])
    yield "heart_scale", True, folds(count, *libsvm("heart_scale", 13))
    yield "a1a", True, [Split(*libsvm("a1a", 123), *libsvm("a1a.t", 123))]
    numbers, classes = datasets.make_regression, datasets.make_classification
    yield "Linear, 500 × 20", False, first(500, *numbers(5500, 20, noise=100, random_state=0))
    yield "Wide, 200 × 500", False, first(200, *numbers(5200, 500, n_informative=50, random_state=0))
    wide = classes(5300, 300, n_informative=10, n_clusters_per_class=1, flip_y=0.2, random_state=0)
    yield "Wide classes, 300 × 300", True, first(300, *wide)
    noise = np.random.default_rng(0).normal(size=(5500, 11))
    yield "Pure noise, 500 × 10", False, first(500, noise[:, 1:], noise[:, 0])


def uci(count: int) -> None:
    names, model = ["concrete", "energy", "yacht", "kin8nm"], models(False)["agd"]
    print_table(["Data", "RMSE"], ([name, score(model, uci_splits(name, count)).timed()] for name in names))


def plain(count: int) -> None:
    def row(name: str, classify: bool, splits: list[Split]) -> list[Any]:
        ours, *peers = (score(models(classify)[each], splits) for each in names)
        return [name, ours.timed(), *peers, f"{ours.error / min(peer.error for peer in peers):.3f}"]

    names = ["agd", "Ridge or logistic", "MLP, Adam", "MLP, L-BFGS"]
    print_table(["Data", *names, "Over the best"], (row(*each) for each in plain_sets(count)))


def on_letters(count: int) -> None:
    rows = ([name, score(model, first(16_000, *letters())).timed()] for name, model in models(True).items())
    print_table(["Letters", "Log-loss, accuracy"], rows)


def large(count: int) -> None:
    def row(name: str, classify: bool, data: tuple[np.ndarray, np.ndarray]) -> list[str]:
        return [name, *(score(models(classify)[each], first(50_000, *data)).timed() for each in names)]

    names = ["agd", "MLP, Adam", "Boosting"]
    clusters = datasets.make_classification(60_000, 20, n_informative=10, n_classes=4, random_state=1)
    sets = [
        ("Friedman's function, with noise", False, datasets.make_friedman1(60_000, noise=1, random_state=1)),
        ("Four classes of clusters", True, clusters),
    ]
    print_table(["50,000 rows", *names], (row(*each) for each in sets))


PARTS: dict[str, Callable[[int], None]] = {"uci": uci, "plain": plain, "letters": on_letters, "large": large}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--splits", type=int, default=20, help="the most splits of each set")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.simplefilter("ignore", FutureWarning)
    print(processor())
    # Load the kernels, which is no part of a fit's time.
    agd.MLPRegressor(max_iter=1).fit(np.eye(10), np.arange(10))
    for name in arguments.parts or PARTS:
        PARTS[name](arguments.splits)


if __name__ == "__main__":
    main()
