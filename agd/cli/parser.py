"""The command's arguments."""

import argparse
import math
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NoReturn

from agd.cli.options import CommandOptions
from agd.cli.output import notice
from agd.data.examples.options import ReadOptions
from agd.version import __version__

# The names in agd.training.methods, which --help does not wait for. A test holds the two equal.
METHODS = ("auto", "gd", "lbfgs", "bfgs", "newton-cg", "gauss-newton", "lm", "adam")
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " ", r"\s+": " ", "comma": ",", "semicolon": ";"}


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, without the usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"agd: error: {message}; see {self.prog} --help\n")


def parse(argv: Sequence[str] | None) -> CommandOptions:
    """Return the arguments as frozen options, or exit on a mistake or after --help."""
    parser = _parser()
    arguments, others = parser.parse_known_args(_with_values_attached(sys.argv[1:] if argv is None else argv))
    if others and arguments.command == "train" and all(map(os.path.isfile, others)):
        parser.error("train takes one DATA; for several files, quote a pattern, as in 'data/*.parquet'")
    if others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if arguments.command == "train" and arguments.validation_labels and not arguments.validation:
        parser.error("--validation-labels needs --validation")
    given: dict[str, Any] = {"data": "", "notify": notice}
    given |= {name: tuple(x) if isinstance(x, list) else x for name, x in vars(arguments).items()}
    about_data = {field.name: given.pop(field.name) for field in fields(ReadOptions) if field.name in given}
    return CommandOptions(reading=ReadOptions(**about_data), **given)


def _with_values_attached(arguments: Sequence[str]) -> list[str]:
    """Join --na to its value, since argparse would take that of `--na --` or `--na -9e9` for a flag."""
    attached: list[str] = []
    for argument in arguments:
        if attached[-1:] == ["--na"] and not re.match("--?[a-z]", argument):
            # It also drops a value of exactly "--". A space is no part of a cell.
            attached[-1] = "--na=-- " if argument == "--" else f"--na={argument}"
        else:
            attached.append(argument)
    return attached


def _parser() -> Parser:
    """Return the parser of all the subcommands. A flag that several take is declared once."""
    # No abbreviations: a script that used one would break when a flag is added.
    description = "Train a neural network on a table or on images, with nothing to tune."
    parser = Parser(prog="agd", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"agd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def subcommand(name: str, summary: str) -> Parser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    demo = subcommand("demo", "train on scikit-learn's handwritten digits")
    train = subcommand("train", "train a model on a table or on images, and save it")
    predict = subcommand("predict", "write a model's prediction for each row, as CSV")
    evaluate = subcommand("evaluate", "score a model on data whose target is known")
    explain = subcommand("explain", "show which columns a model relies on, by shuffling each in turn")
    export = subcommand("export", "write a model as C or as ONNX")
    info = subcommand("info", "describe a model, or show the versions and the backends in use")

    for command in (predict, evaluate, explain, export, info):
        count = "?" if command is info else None
        command.add_argument("model", metavar="MODEL", nargs=count, help="a saved model")
    for command in (predict, evaluate, explain):
        command.add_argument("data", metavar="DATA", help="a table with the model's columns, or arrays")
    target = train.add_mutually_exclusive_group()
    _repeated(target, "--target", "a name, or a position from 1 (default: the last); repeat it for several")
    for group in (target, evaluate, explain):
        summary = "the target for a file of arrays: another, or text with one a line"
        group.add_argument("--labels", metavar="FILE", help=summary)
    _add_training(train)
    predict.add_argument("-o", "--output", metavar="OUT.csv", help="default: standard output")
    _repeated(predict, "--keep", "copy this column of DATA to the output")
    predict.add_argument("--proba", action="store_true", help="add the probability of each class")
    predict.add_argument(
        "--interval", type=_level, metavar="LEVEL", help="add the ends of a prediction interval, such as 0.95"
    )
    predict.add_argument("--raw", action="store_true", help="put no ' before text that looks like a formula")
    explain.add_argument("--plot", metavar="FILE", help="draw the importances, as .png, .svg, .pdf or .jpg")
    export.add_argument("-o", "--output", metavar="OUT.onnx", required=True, help="or OUT.c, for C")
    for command in (demo, train):
        command.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")
    for command in (train, predict, evaluate, explain):
        _add_reading(command)
    for command in (demo, train, evaluate, explain, info):
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def _add_training(train: Parser) -> None:
    """Add the arguments that only `agd train` takes."""
    add = train.add_argument
    add(
        "data",
        metavar="DATA",
        help="a table (text, ARFF, .xlsx or Parquet), LIBSVM text, or arrays (IDX, .npy, .npz or .mat); "
        "FILE:NAME is one sheet or array of several; a quoted pattern, such as 'data/*.parquet', is one "
        "table of numbers that need not fit in memory",
    )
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
    add("--method", choices=METHODS, default="auto", help="the solver's method (default: auto)")
    add("--loss", choices=("squared", "huber"), help="for numbers; huber resists outliers (default: squared)")
    add(
        "--seed",
        type=_whole_number,
        default=0,
        metavar="N",
        help="for the held-out rows and the start (default: 0)",
    )
    add("--max-time", type=_seconds, metavar="S", help="stop after this many seconds of training")
    add("--scheduler", metavar="ADDRESS", help="train on this Dask cluster, whose workers read the files")
    add("--dry-run", action="store_true", help="say what was made of the data, and stop")
    _repeated(train, "--drop", "leave this column out")
    _repeated(train, "--categorical", "take this column as categories")
    _repeated(train, "--numeric", "take this column as numbers, even if it looks like an identifier")
    _repeated(train, "--group", "hold rows out together if they agree in this column, which is no input")
    summary = "also learn from this column, the derivative of TARGET in INPUT; it is no input"
    _repeated(train, "--gradient", summary, "TARGET:INPUT=COLUMN")
    add("--validation", metavar="FILE", help="validate on these rows, and hold none of DATA out")
    add("--validation-labels", metavar="FILE", help="as --labels, for --validation")
    add("--init", metavar="MODEL", help="start from this model, and encode the data as it does")
    add("--checkpoint", metavar="FILE", help="save the fit as it goes; the same command resumes it")
    add("--plot", metavar="FILE", help="draw the fit and its predictions, as .png, .svg, .pdf or .jpg")
    add("-o", "--output", metavar="MODEL", help="where to save the model (default: a new file beside DATA)")


def _repeated(command: argparse._ActionsContainer, flag: str, summary: str, value: str = "COLUMN") -> None:
    command.add_argument(flag, metavar=value, action="append", default=[], help=summary)


def _add_reading(command: Parser) -> None:
    """Add the flags that settle what a file leaves unclear."""
    command.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the table begins with column names (default: inferred from the file)",
    )
    command.add_argument(
        "--sep",
        type=_separator,
        metavar="CHAR",
        help="what separates the cells: one character, tab, or space for runs of spaces (default: inferred)",
    )
    summary = "skip the first N lines; 0 says that the table begins on the first"
    command.add_argument("--skip-rows", type=_whole_number, metavar="N", help=summary)
    summary = "skip the last N lines; 0 says that every line to the end is data"
    command.add_argument("--skip-footer", type=_whole_number, metavar="N", help=summary)
    _repeated(command, "--na", "one more mark of a missing value; '' rules out NA, null and the like", "TEXT")
    command.add_argument(
        "--decimal",
        choices=("point", "comma"),
        help="the decimal mark, for a table in which 1,234 or 1.234 could be either",
    )
    command.add_argument(
        "--dates",
        choices=("day-first", "month-first"),
        help="how to read a date such as 01/02/2024, if no other in its column tells",
    )
    command.add_argument(
        "--channels",
        choices=("first", "last"),
        help="where images have their channels (default: inferred from their shape)",
    )


def _hidden(text: str) -> list[str]:
    from agd.nn import hidden

    try:
        return hidden.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _shape(text: str) -> tuple[int, ...]:
    """Parse the shape of an image, or the one number of a table's row."""
    sizes = [size.strip() for size in re.split("[xX×,]", text)]
    if len(sizes) > 3 or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"expected a shape such as 28x28 or 32x32x3, got {text!r}")
    shape = tuple(map(int, sizes))
    return (*shape, 1) if len(shape) == 2 else shape


def _separator(text: str) -> str:
    separator = SEPARATOR_NAMES.get(text.lower(), text)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '".\r\n':
        raise argparse.ArgumentTypeError(f"expected one character such as ';', or tab or space, got {text!r}")
    return separator


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0, got {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    return _number_below(math.inf, text, "a positive number of seconds")


def _level(text: str) -> float:
    return _number_below(1, text, "a share between 0 and 1, such as 0.95")


def _number_below(limit: float, text: str, expected: str) -> float:
    """Parse a positive number under the limit."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < limit:
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")
    return number
