"""Timing on a noisy machine, and printing the results."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

# Long enough for the last contender's idle threads to stop spinning.
SETTLE_SECONDS = 0.15


def median_seconds(call: Callable[[], object], seconds: float) -> float:
    """Call it for about `seconds`, and at least once."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(
    calls: Mapping[str, Callable[[], object]], rounds: int = 5, seconds: float = 0.2
) -> dict[str, float]:
    """Return the seconds for each call: its median in its best round.

    The contenders take turns in each round, so a slow spell of the machine falls on all of them.
    """
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            best[name] = min(best[name], median_seconds(call, seconds))
    return best


def ratio(call: Callable[[], object], other: Callable[[], object], rounds: int = 9) -> float:
    """The first's time over the second's, from short turns. Both must use the same threads."""
    return statistics.median(
        median_seconds(call, 0.005) / median_seconds(other, 0.005) for _ in range(rounds)
    )


def duration(seconds: float) -> str:
    unit, size = ("µs", 1e-6) if seconds < 0.9995e-3 else ("ms", 1e-3) if seconds < 0.9995 else ("s", 1)
    return f"{seconds / size:.3g} {unit}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def processor() -> str:
    details = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return name[1] if name else platform.machine()
