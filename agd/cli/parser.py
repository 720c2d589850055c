"""The command's arguments."""

import argparse
import math
import re
from collections.abc import Sequence
from typing import NoReturn

from agd import __version__
from agd.training import choice, hidden


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"agd: error: {message}; see {self.prog} --help\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    # No abbreviations: a script that used one would break when a flag is added.
    parser = Parser(
        prog="agd",
        description="Train a neural network on a table or on images, with nothing to tune.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"agd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, adders in (
        ("demo", "train on scikit-learn's handwritten digits", (_device, _json)),
        ("train", "train a model on a table or on images, and save it", (_training, _device, _layout, _json)),
        ("predict", "write a model's prediction for each row, as CSV", (_inputs, _csv_output, _layout)),
        ("evaluate", "score a model on data whose target is known", (_inputs, _labels, _layout, _json)),
        ("info", "show the versions in use and the backends that can run", ()),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add in adders:
            add(command)
    return parser.parse_args(argv)


def _training(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "data",
        metavar="DATA",
        help="a text table, or arrays: IDX, .npy, .npz or .mat; FILE:NAME is one array of several",
    )
    target = command.add_mutually_exclusive_group()
    target.add_argument(
        "--target", metavar="COLUMN", action=_Once, help="a name, or a position from 1 (default: the last)"
    )
    _labels(target)
    add(
        "--task",
        choices=("classification", "regression"),
        help="default: classification for text, for two values, and for whole-number labels of images",
    )
    add("--shape", type=_shape, metavar="HxW[xC]", help="take flat rows as images, such as 28x28 or 32x32x3")
    add(
        "--hidden",
        type=_hidden,
        metavar="LAYERS",
        help="the hidden layers, such as 64,64 or conv32x5,pool2,conv64,pool2,128; 0 is a linear model",
    )
    add("--method", choices=choice.NAMES, default="auto", help="the solver's method (default: auto)")
    add("--seed", type=_seed, default=0, metavar="N", help="for the held-out rows and the start (default: 0)")
    add("--max-time", type=_seconds, metavar="S", help="stop after this many seconds of training")
    add("-o", "--output", metavar="MODEL", help="where to save the model (default: a new file beside DATA)")


def _labels(command: argparse._ActionsContainer) -> None:
    command.add_argument(
        "--labels", metavar="FILE", help="the target for a file of arrays: another, or text with one a line"
    )


def _inputs(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a file that agd train wrote")
    command.add_argument("data", metavar="DATA", help="a table with the model's columns, or a file of arrays")


def _csv_output(command: argparse.ArgumentParser) -> None:
    command.add_argument("-o", "--output", metavar="OUT.csv", help="default: standard output")


def _device(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")


def _layout(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the table begins with column names (default: judged from the file)",
    )
    command.add_argument(
        "--channels",
        choices=("first", "last"),
        help="where images have their channels (default: judged from their shape)",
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


def _hidden(text: str) -> list[str]:
    try:
        return hidden.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _shape(text: str) -> tuple[int, ...]:
    """One number is a table's row."""
    parts = [part.strip() for part in re.split("[xX×,]", text)]
    if len(parts) > 3 or not all(part.isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"expected a shape such as 28x28 or 32x32x3, got {text!r}")
    shape = tuple(map(int, parts))
    return (*shape, 1) if len(shape) == 2 else shape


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
