import io
import runpy
import sys
from pathlib import Path

import pytest
from scipy.optimize import rosen

import agd

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def result():
    return agd.minimize(lambda x: rosen(x) - 5, [-1.2, 1])


def test_distance_to_the_optimum_is_on_a_log_scale(result):
    ax = agd.plot.convergence({"a": result, "b": result}, x="iteration", optimum=-5)
    assert (len(ax.lines), ax.get_yscale()) == (2, "log")
    assert ax.lines[0].get_xydata().tolist() == [[r.iteration, r.fun + 5] for r in result.history]


def test_negative_values_stay_visible_on_the_given_axes(result):
    given = pyplot.subplots()[1]
    assert agd.plot.convergence({"a": result}, ax=given) is given
    assert given.get_yscale() == "linear"
    assert list(given.lines[0].get_xdata()) == [record.time for record in result.history]


def test_names_stay_text(result):
    ax = agd.plot.convergence({"_first": result, r"$\oops$": result})
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_first", r"\$\oops\$"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "epoch"}, "x must be one of"),
        ({"y": "validation_loss"}, "no record of validation_loss"),
        ({"y": "grad_norm", "optimum": 0}, "y must be 'fun'"),
    ],
)
def test_bad_options_open_no_figure(result, options, message):
    with pytest.raises(ValueError, match=message):
        agd.plot.convergence({"a": result}, **options)
    assert not pyplot.get_fignums()


def test_the_example_draws_its_picture(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["convergence.py", str(tmp_path / "picture.png")])
    drawn = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "convergence.py"))
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert drawn["results"]["lm"].fun < drawn["results"]["gd"].fun
