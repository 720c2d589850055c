import io
import os
import sys

import pytest

from agd.optimize.progress import Progress
from agd.optimize.result import Record


class Terminal(io.StringIO):
    def isatty(self):
        return True


class OutStream(io.StringIO):
    __module__ = "ipykernel.iostream"


def record(iteration, time):
    return Record(iteration, 0.5, 1.0, 1.0, iteration, time, 0.25)


def two_solves(monkeypatch, stream, total=None):
    """Twelve seconds of records, a hundred a second."""
    monkeypatch.setattr(sys, "stderr", stream)
    progress, records = Progress("C {1}", total), [record(n, n / 100) for n in range(1201)]
    for each in records:
        progress.update(each)
        if each.iteration == 700:
            progress.method = "C 10"
    progress.close(records[-1])
    return stream.getvalue()


def test_a_pipe_gets_a_plain_line_every_few_seconds(monkeypatch):
    assert two_solves(monkeypatch, io.StringIO()).split("\n") == [
        "C {1}: iteration 0, f 0.5, held-out loss 0.25, 0.0 s",
        "C {1}: iteration 500, f 0.5, held-out loss 0.25, 5.0 s",
        "C 10: iteration 1000, f 0.5, held-out loss 0.25, 10.0 s",
        "C 10: iteration 1200, f 0.5, held-out loss 0.25, 12.0 s",
        "",
    ]


@pytest.mark.parametrize("total", [None, 800])
@pytest.mark.parametrize("stream", [Terminal, OutStream])
def test_a_terminal_and_a_notebook_get_one_live_line(monkeypatch, stream, total):
    written = two_solves(monkeypatch, stream(), total)
    drawn = written.split("\r")
    assert written.count("\n") == 1
    assert 100 < len(drawn) < 130
    assert drawn[20].startswith("C {1}")
    assert ("/800," in drawn[20]) == bool(total)
    assert drawn[-1].rstrip() == "C 10: iteration 1200, f 0.5, held-out loss 0.25, 12.0 s"


@pytest.mark.parametrize(("method", "lines"), [("lm", 1), ("refit", 2)])
def test_closing_repeats_a_line_only_under_new_text(capsys, method, lines):
    progress, last = Progress("lm", None), record(0, 0.0)
    progress.update(last)
    progress.method = method
    progress.close(last)
    written = capsys.readouterr().err.splitlines()
    assert (len(written), written[-1].partition(":")[0]) == (lines, method)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_that_has_no_size_gets_its_line(monkeypatch):
    screen, program = os.openpty()
    with open(screen, "rb", buffering=0) as reader, open(program, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        Progress("lm", None).close(record(7, 1.0))
        print("end", file=terminal, flush=True)
        seen = b""
        while b"end" not in seen:
            seen += reader.read(4096)
    assert b"lm: iteration 7" in seen
