"""The command's arguments."""

import argparse
import math
from collections.abc import Sequence
from typing import NoReturn

from agd import __version__
from agd.optimize.choice import METHODS


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"agd: error: {message}; see {self.prog} --help\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    # No abbreviations: a script that used one would break when a flag is added.
    parser = Parser(
        prog="agd", description="Train a neural network on a table, with nothing to tune.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"agd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, adders in (
        ("demo", "train on scikit-learn's handwritten digits", (_device, _json)),
        ("train", "train a model on a table and save it", (_training, _device, _header, _json)),
        ("predict", "write a model's prediction for each row, as CSV", (_inputs, _csv_output, _header)),
        ("evaluate", "score a model on a table that has the target", (_inputs, _header, _json)),
        ("info", "show the versions in use and the backends that can run", ()),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add in adders:
            add(command)
    return parser.parse_args(argv)


def _training(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("data", metavar="DATA", help="a table of numbers, split by commas, semicolons, tabs or spaces")
    add("--target", metavar="COLUMN", action=_Once, help="a name, or a position from 1 (default: the last)")
    add(
        "--task",
        choices=("classification", "regression"),
        help="default: classification for a target of text or of two values",
    )
    add("--hidden", type=_widths, metavar="N,N", help="units in each hidden layer, or 0 for a linear model")
    add("--method", choices=("auto", *METHODS), default="auto", help="the solver's method (default: auto)")
    add("--seed", type=_seed, default=0, metavar="N", help="for the held-out rows and the start (default: 0)")
    add("--max-time", type=_seconds, metavar="S", help="stop after this many seconds of training")
    add("-o", "--output", metavar="MODEL", help="where to save the model (default: a new file beside DATA)")


def _inputs(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a file that agd train wrote")
    command.add_argument("data", metavar="DATA", help="a table with the model's columns, in any order")


def _csv_output(command: argparse.ArgumentParser) -> None:
    command.add_argument("-o", "--output", metavar="OUT.csv", help="default: standard output")


def _device(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")


def _header(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the table begins with column names (default: judged from the file)",
    )


def _json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print the result as one JSON object")


class _Once(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        given: argparse.Namespace,
        value: object,
        flag: str | None = None,
    ) -> None:
        if getattr(given, self.dest) is not None:
            parser.error(f"{flag} was given twice, but the command predicts one column")
        setattr(given, self.dest, value)


def _widths(text: str) -> list[int]:
    if text.strip() == "0":
        return []
    widths = [part.strip() for part in text.split(",")]
    if not all(width.isdecimal() and int(width) for width in widths):
        raise argparse.ArgumentTypeError(f"expected positive whole numbers such as 64,64, got {text!r}")
    return [int(width) for width in widths]


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0, got {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")
    return seconds
