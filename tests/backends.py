"""The array libraries and kernel backends that tests run on."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from agd.arrays import to_host


class Unavailable(Exception):
    """This machine lacks what the backend needs."""


@dataclass(frozen=True)
class Backend:
    """`asarray` takes NumPy data to the library; `kernels` is what to pass as `backend=`."""

    asarray: Callable
    kernels: str

    def numpy(self, array):
        return np.array(to_host(array))


def installed(module):
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise Unavailable(f"{module} is not installed") from error


def read_only(values):
    array = np.array(values)
    array.flags.writeable = False
    return array


def strict(device):
    xp = installed("array_api_strict")
    return Backend(lambda values: xp.asarray(np.array(values), device=xp.Device(device)), "array")


def pytorch():
    torch = installed("torch")
    return Backend(lambda values: torch.asarray(np.array(values)), "array")


def cupy(kernels):
    library = installed("cupy")
    if not library.cuda.is_available():
        raise Unavailable("CuPy finds no GPU")
    return Backend(lambda values: library.asarray(np.array(values)), kernels)


BACKENDS = {
    "cpu": lambda: Backend(read_only, "cpu"),
    "numpy": lambda: Backend(read_only, "array"),
    "strict": lambda: strict("CPU_DEVICE"),
    "strict-device": lambda: strict("device1"),
    "torch": pytorch,
    "cupy": lambda: cupy("array"),
}
