"""A fit in words: its message, and the table that `print` shows."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from agd.curves.data import CurveData
from agd.curves.model import listed
from agd.curves.statistics import Statistics
from agd.optimize import Status
from agd.optimize.robust import SQUARED

LEVEL = 0.95
STRONG_CORRELATION = 0.9
MOST_CORRELATIONS = 5


def outcome(result: Any, data: CurveData, statistics: Statistics, names: Sequence[str]) -> str:
    """Return why the solver stopped, in a fit's terms."""
    too_few = np.count_nonzero(statistics.dof < 0)
    if data.leading:
        return result.message + (f" ({too_few:,} had fewer points than free parameters)" if too_few else "")
    if too_few:
        return "there are fewer points than free parameters"
    if data.is_batch:
        return f"its status is {result.status[0].value}"
    if result.status is Status.NON_FINITE and not math.isfinite(result.fun):
        return f"the sum of squares is {result.fun} at p0; f and the data must be finite there"
    message = re.sub(r"\bf\b", "the sum of squares", result.message).replace("squares's", "squares'")
    message = re.sub(r"\bx\b(?!\[)", "the fit", message).replace("x0", "p0")
    return re.sub(r"\bx\[(\d+)\]", lambda match: str(names[int(match[1])]), message)


def doubts(statistics: Statistics, names: Sequence[str]) -> list[str]:
    """Return a clause for each reason that leaves parameters without a standard error."""
    clauses = []
    if whose := _flagged(statistics.undetermined, names):
        clauses.append(f"the data do not determine {whose}")
    if whose := _flagged(statistics.on_bound, names):
        clauses.append(f"a bound holds {whose}")
    if count := np.count_nonzero(statistics.lacks_freedom):
        fits = f" in {_fits(count)}" if statistics.success.ndim else ""
        clauses.append(f"no degrees of freedom are left to estimate the noise from{fits}")
    explained = statistics.undetermined | statistics.on_bound | statistics.lacks_freedom[..., None]
    unexplained = statistics.success[..., None] & ~np.isfinite(statistics.stderr) & ~explained
    if whose := _flagged(unexplained, names):
        clauses.append(f"the standard error of {whose} could not be estimated")
    return clauses


def of_one(
    statistics: Statistics, names: Sequence[str], data: CurveData, loss: str, fun: float, message: str
) -> str:
    rows = [("parameter", "value", "std. error", f"{LEVEL:.0%} interval")]
    columns = zip(statistics.x, statistics.stderr, *statistics.interval(LEVEL), strict=True)
    for index, (value, error, lower, upper) in enumerate(columns):
        if note := _note(statistics, index):
            rows.append((names[index], f"{value:.10g}", note, ""))
        else:
            value, lower, upper = (_rounded(number, error) for number in (value, lower, upper))
            rows.append((names[index], value, _rounded(error, error), f"{lower} to {upper}"))
    dof = int(statistics.dof)
    totals = f"{int(np.sum(data.points)):,} points, {dof:,} degrees of freedom"
    if dof > 0 and math.isfinite(fun):
        totals += f", {_name_of_fun(data, loss)} {fun:.6g} ({fun / dof:.4g} each)"
    verdict = "The fit succeeded" if statistics.success else "The fit FAILED"
    return "\n".join([f"{verdict}: {message}", totals, *_table(rows), *_correlations(statistics, names)])


def of_batch(statistics: Statistics, names: Sequence[str], data: CurveData, message: str) -> str:
    lines = [f"Fits of shape {data.leading}, with {data.y.shape[-1]:,} points each: {message}"]
    if not statistics.success.any():
        return lines[0]
    rows = [("parameter", "5%", "median", "95%", "median std. error")]
    values, errors = statistics.x[statistics.success], statistics.stderr[statistics.success]
    for name, column, error in zip(names, values.T, np.median(errors, axis=0), strict=True):
        quantiles = (_rounded(value, error) for value in np.quantile(column, (0.05, 0.5, 0.95)))
        rows.append((name, *quantiles, _rounded(error, error)))  # type: ignore[arg-type]
    return "\n".join([*lines, *_table(rows)])


def estimate(statistics: Statistics, index: int) -> str:
    value, error = statistics.x[index], statistics.stderr[index]
    note = _note(statistics, index)
    return f"{value:.6g} ({note})" if note else f"{_rounded(value, error)} ± {_rounded(error, error)}"


def _name_of_fun(data: CurveData, loss: str) -> str:
    """Return what to call the sum that was minimised."""
    if loss not in SQUARED:
        return f"{loss} loss"
    return "sum of squares" if data.sigma is None else "chi-square"


def _flagged(mask: Any, names: Sequence[str]) -> str:
    """Return the names of the parameters that are flagged, in a batch each with its count of fits."""
    if not mask.any():
        return ""
    counts = zip(names, mask.reshape(-1, len(names)).sum(axis=0), strict=True)
    return listed(
        [f"{name} (in {_fits(count)})" if mask.ndim > 1 else name for name, count in counts if count]
    )


def _fits(count: Any) -> str:
    return "1 fit" if count == 1 else f"{count:,} fits"


def _note(statistics: Statistics, index: int) -> str | None:
    if statistics.fixed[index]:
        return "fixed"
    if statistics.on_bound[index]:
        return "on a bound"
    if statistics.undetermined[index]:
        return "undetermined"
    return None if np.isfinite(statistics.stderr[index]) else "unknown"


def _rounded(value: float, error: float) -> str:
    """Return the value down to the third digit of its error."""
    if not (0 < error < math.inf and 0 < abs(value) < math.inf):
        return f"{value:.10g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 3
    return f"{value:#.{min(max(digits, 3), 15)}g}".rstrip(".")


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join([str(name).ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]


def _correlations(statistics: Statistics, names: Sequence[str]) -> list[str]:
    with np.errstate(all="ignore"):
        matrix = np.triu(statistics.covariance / statistics.stderr / statistics.stderr[:, None], 1)
    pairs = sorted(np.argwhere(abs(matrix) > STRONG_CORRELATION).tolist(), key=lambda at: -abs(matrix[*at]))
    shown = [f"{names[i]} with {names[j]} {matrix[i, j]:+.3f}" for i, j in pairs[:MOST_CORRELATIONS]]
    return [f"Strong correlations: {', '.join(shown)}"] if shown else []
