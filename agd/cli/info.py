"""`agd info`."""

import platform
from argparse import Namespace
from importlib.metadata import version

from agd import __version__
from agd.nn import backends

LIBRARIES = ("numpy", "numba", "array-api-compat", "scipy", "scikit-learn", "pandas", "safetensors")


def run(arguments: Namespace) -> int:
    print(f"agd {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    print(", ".join(f"{library} {version(library)}" for library in LIBRARIES))
    print("Backends:")
    for name in backends.NAMES[1:]:
        print(f"  {name}: {backends.describe(name)}")
    return 0
