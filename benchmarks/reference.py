"""Where the reference data are, and derivatives that are exact to rounding."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np


def data_folder() -> Path:
    folder = os.environ.get("AGD_REFERENCE_DATA")
    if not folder:
        sys.exit("set AGD_REFERENCE_DATA to the folder of reference data")
    return Path(folder)


def exact_jacobian(residuals: Callable, x: np.ndarray) -> np.ndarray:
    """By the complex step, which subtracts nothing."""
    return np.stack([residuals(x + 1e-100j * axis).imag * 1e100 for axis in np.eye(x.size)], axis=1)


def is_stationary(residuals: Callable, x: np.ndarray, first_value: float) -> bool:
    """A test that shares nothing with either solver's own.

    The residuals are at right angles to each column of the Jacobian, to a cosine of 1e-3, or they have all
    but vanished: f is under 1e-10 of its start, and under 1e-10 too.
    """
    r, jacobian = residuals(x), exact_jacobian(residuals, x)
    if r @ r <= 1e-10 * min(first_value, 1.0):
        return True
    return bool(np.all(np.abs(r @ jacobian) <= 1e-3 * np.linalg.norm(r) * np.linalg.norm(jacobian, axis=0)))
