"""Checkpoints through `agd.train`. test_checkpoint.py has the solves one by one."""

from itertools import count

import numpy as np
import pytest

import agd
from tests.training.small_fit import NET, X, Y

LABELS = np.where(Y > 1, "high", "low")


@pytest.mark.parametrize(
    ("net", "y", "options"),
    [
        (NET, Y, {"max_iter": 15}),
        (NET, Y, {"C": 100.0, "validation": (X[:20], Y[:20]), "max_iter": 60}),
        (NET, Y, {"method": "adam", "max_iter": 40}),
        (agd.mlp([3, 4, 2]), LABELS, {"loss": "cross_entropy", "max_evals": 150, "sample_weight": abs(Y)}),
    ],
)
def test_an_interrupted_fit_saves_the_model_of_an_unbroken_one(tmp_path, net, y, options):
    records, calls, runs = [], count(1), 0
    agd.train(net, X, y, callback=records.append, **options).save(tmp_path / "unbroken")

    def press(record):
        if next(calls) % (len(records) // 4) == 0:
            raise KeyboardInterrupt

    for _ in range(6):
        try:
            model = agd.train(net, X, y, checkpoint=tmp_path / "fit", callback=press, **options)
        except KeyboardInterrupt as interrupt:
            assert interrupt.model.predict(X).shape == y.shape  # noqa: PT017
            runs += 1
    model.save(tmp_path / "resumed")
    assert (runs, next(calls) - 1) == (4, len(records))
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()


@pytest.mark.parametrize(
    ("name", "value"),
    [("y", Y + 1), ("sample_weight", abs(Y)), ("C", 5), ("seed", 1), ("loss", "huber"), ("max_iter", 200)],
)
def test_what_differs_is_named(tmp_path, name, value):
    call = {"y": Y, "max_iter": 100, "checkpoint": tmp_path / "fit", "callback": lambda _: True}
    agd.train(NET, X, **call)
    with pytest.raises(ValueError, match=f"fit is the checkpoint of a fit with other .*{name} was"):
        agd.train(NET, X, **call | {name: value})
