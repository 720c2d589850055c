"""`agd train`."""

import itertools
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.cli.fitting import run_fit
from agd.cli.matching import target_names
from agd.cli.output import check_output, notice, show
from agd.cli.reading import read_examples
from agd.cli.targets import read_target
from agd.io.array_file import split_name
from agd.io.names import listed
from agd.nn import backends
from agd.training.model import Model
from agd.training.scaled import prepare


def run(arguments: Namespace) -> int:
    (data, _), output = split_name(arguments.data), arguments.output
    backends.choose(arguments.device, np.zeros((1, 1), dtype=np.float32))
    if output is not None:
        check_output(output, data, arguments.labels or data)
    X, target, columns, notes = read_examples(arguments)
    if output is None:
        _check_folder(data)
    y, classify = read_target(target, arguments.task, of_images=X.ndim > 2)
    fit = prepare(X, y, classify, words=arguments.hidden, seed=arguments.seed, columns=columns)
    notice("\n".join([*notes, f"The target is {target.place}: {_task(y, classify)}."]))
    outcome = run_fit(fit, arguments.device, method=arguments.method, max_time=arguments.max_time)
    if output is None:
        output = _save_beside(data, outcome.model)
    else:
        outcome.model.save(output)
    report, lines = outcome.report(X, y, *target_names(outcome.model))
    show({**report, "model": output}, [*lines, f"Saved the model to {output}"], arguments.json)
    return outcome.exit_status


def _task(y: NDArray[Any], classify: bool) -> str:
    values = np.unique(y).tolist()
    if classify:
        return f"classification into {len(values):,} classes ({listed(values, most=5)})"
    return f"regression on {len(values):,} different values from {values[0]:g} to {values[-1]:g}"


def _check_folder(data: str) -> None:
    if not os.path.isfile(data) or os.path.dirname(data) in ("/dev", "/dev/fd"):
        raise ValueError(f"{data} is a stream, so the model cannot be saved beside it; give a path with -o")
    try:
        check_output(_unused_path(data))
    except OSError as error:
        raise ValueError(f"cannot save beside {data}: {error.strerror}; give a path with -o") from None


def _unused_path(data: str) -> str:
    stem = os.path.splitext(data.removesuffix(".gz"))[0]
    paths = (f"{stem}-{number}.agd" if number > 1 else f"{stem}.agd" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _save_beside(data: str, model: Model) -> str:
    while True:
        path = Path(_unused_path(data))
        try:
            # Claims the name, in case another run on the same data ends at this moment.
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        try:
            model.save(path)
        except BaseException:
            path.unlink()
            raise
        return str(path)
