import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from agd.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def report(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def predictions(self):
        assert self.status == 0, self.err
        return self.out.splitlines()[1:]

    @property
    def mistake(self):
        """A user's mistake is one line on stderr, nothing on stdout and a failing status."""
        assert (self.status > 0, self.out, self.err.count("\n")) == (True, "", 1), self
        return self.err


@pytest.fixture
def agd(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def boxes(agd):
    """A table with a target of each kind. numbers.csv and classes.csv hold one each, as the last column."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"width": random.uniform(1, 10, 150), "height": random.uniform(100, 1000, 150)})
    table["area"] = table.width * table.height
    table["shape"] = np.where(table.height > 100 * table.width, "tall", "flat")
    table = table.round(2)
    table.drop(columns="shape").to_csv("numbers.csv", index=False)
    table.drop(columns="area").to_csv("classes.csv", index=False)
    return table
