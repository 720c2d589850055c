"""Warnings that point at the user's line, however many of our own calls lie between."""

import inspect
import warnings


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "agd":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
