"""The 35 problems of Moré, Garbow and Hillstrom (ACM TOMS 7, 1981), as residuals that accept complex x.

Sizes, numeric starts, data vectors and minima are read from the reference data's table.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import arange, array, concatenate, cos, exp, log, pi, sin, sqrt

from benchmarks.reference import exact_jacobian

# Each function takes x, the residuals' numbers i = 1 … m, and any data vectors by name.


def rosenbrock(x, i):
    return concatenate([10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]])


def freudenstein_roth(x, i):
    a, b = x
    return array([a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b])


def powell_badly_scaled(x, i):
    return array([1e4 * x[0] * x[1] - 1, exp(-x).sum() - 1.0001])


def brown_badly_scaled(x, i):
    return array([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2])


def beale(x, i):
    return array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** i)


def jennrich_sampson(x, i):
    return 2 + 2 * i - exp(i * x[0]) - exp(i * x[1])


def helical_valley(x, i):
    turn = np.arctan(x[1] / x[0]) / (2 * pi) + 0.5 * (x[0].real < 0)
    return array([10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]])


def bard(x, i, y):
    return y - x[0] - i / ((16 - i) * x[1] + np.minimum(i, 16 - i) * x[2])


def gaussian(x, i, y):
    return x[0] * exp(-x[1] * ((8 - i) / 2 - x[2]) ** 2 / 2) - y


def meyer(x, i, y):
    return x[0] * exp(x[1] / (45 + 5 * i + x[2])) - y


def gulf(x, i):
    gap = 25 + (-50 * log(i / 100)) ** (2 / 3) - x[1]
    return exp(-((gap * np.sign(gap.real)) ** x[2]) / x[0]) - i / 100


def box(x, i):
    return exp(-i / 10 * x[0]) - exp(-i / 10 * x[1]) - x[2] * (exp(-i / 10) - exp(-i))


def powell_singular(x, i):
    a, b, c, d = x.reshape(-1, 4).T
    return concatenate([a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2])


def wood(x, i):
    a, b, c, d = x
    return array(
        [10 * (b - a**2), 1 - a, sqrt(90) * (d - c**2), 1 - c, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)]
    )


def kowalik_osborne(x, i, y, u):
    return y - x[0] * u * (u + x[1]) / (u * (u + x[2]) + x[3])


def brown_dennis(x, i):
    t = i / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


def osborne_1(x, i, y):
    t = 10 * (i - 1)
    return y - x[0] - x[1] * exp(-t * x[3]) - x[2] * exp(-t * x[4])


def biggs(x, i):
    t = i / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y


def osborne_2(x, i, y):
    t = (i - 1) / 10
    return y - x[0] * exp(-t * x[4]) - sum(x[k] * exp(-((t - x[k + 7]) ** 2) * x[k + 4]) for k in (1, 2, 3))


def watson(x, i):
    t = i[:29] / 29
    fit = np.polyval(np.polyder(x[::-1]), t) - np.polyval(x[::-1], t) ** 2 - 1
    return concatenate([fit, [x[0], x[1] - x[0] ** 2 - 1]])


def penalty_1(x, i):
    return np.append(sqrt(1e-5) * (x - 1), x @ x - 0.25)


def penalty_2(x, i):
    j, e = i[1 : x.size], exp(x / 10)
    small = concatenate([e[1:] + e[:-1] - exp(j / 10) - exp((j - 1) / 10), e[1:] - exp(-0.1)])
    return concatenate([[x[0] - 0.2], sqrt(1e-5) * small, [arange(x.size, 0, -1) @ x**2 - 1]])


def variably_dimensioned(x, i):
    total = i[: x.size] @ (x - 1)
    return np.append(x - 1, [total, total**2])


def trigonometric(x, i):
    return x.size - cos(x).sum() + i * (1 - cos(x)) - sin(x)


def brown_almost_linear(x, i):
    return np.append(x[:-1] + x.sum() - x.size - 1, x.prod() - 1)


def boundary_value(x, i):
    h, padded = 1 / (x.size + 1), np.pad(x, 1)
    return 2 * x - padded[:-2] - padded[2:] + h**2 * (x + i * h + 1) ** 3 / 2


def integral_equation(x, i):
    t = i / (x.size + 1)
    kernel = np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t))
    return x + kernel @ (x + t + 1) ** 3 / (2 * (x.size + 1))


def broyden_tridiagonal(x, i):
    padded = np.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def broyden_banded(x, i):
    offset = i - i[:, None]
    return x * (2 + 5 * x**2) + 1 - ((offset >= -5) & (offset <= 1) & (offset != 0)) @ (x * (1 + x))


def linear_full_rank(x, i):
    return np.pad(x, (0, i.size - x.size)) - 2 * x.sum() / i.size - 1


def linear_rank_1(x, i):
    return i * (i[: x.size] @ x) - 1


def linear_rank_1_with_zeros(x, i):
    return (i - 1) * (i < i.size) * (i[1 : x.size - 1] @ x[1:-1]) - 1


def chebyquad(x, i):
    means = np.polynomial.chebyshev.chebvander(2 * x - 1, i.size).mean(axis=0)[1:]
    return means - array([0 if k % 2 else -1 / (k**2 - 1) for k in i])


FORMULAS = (
    *(rosenbrock, freudenstein_roth, powell_badly_scaled, brown_badly_scaled, beale, jennrich_sampson),
    *(helical_valley, bard, gaussian, meyer, gulf, box, powell_singular, wood, kowalik_osborne, brown_dennis),
    *(osborne_1, biggs, osborne_2, watson, rosenbrock, powell_singular, penalty_1, penalty_2),
    *(variably_dimensioned, trigonometric, brown_almost_linear, boundary_value, integral_equation),
    *(
        broyden_tridiagonal,
        broyden_banded,
        linear_full_rank,
        linear_rank_1,
        linear_rank_1_with_zeros,
        chebyquad,
    ),
)
# Starts that the table gives as formulas of j = 1 … n.
STARTS = {
    23: lambda j: j,
    25: lambda j: 1 - j / j.size,
    26: lambda j: np.full(j.size, 1 / j.size),
    28: lambda j: j / (j.size + 1) * (j / (j.size + 1) - 1),
    29: lambda j: STARTS[28](j),
    35: lambda j: j / (j.size + 1),
}


@dataclass(frozen=True)
class Problem:
    number: int
    name: str
    m: int
    data: dict
    x0: np.ndarray
    listed_first_value: float
    minima: list[float]

    def residuals(self, x):
        return FORMULAS[self.number - 1](x, arange(1, self.m + 1), **self.data)

    def value(self, x) -> float:
        return float(np.sum(self.residuals(x) ** 2))

    def value_and_grad(self, x):
        r = self.residuals(x)
        return float(r @ r), 2 * r @ exact_jacobian(self.residuals, x)

    def is_at_minimum(self, value: float) -> bool:
        """The table has six digits; a minimum of 0 is met under 1e-10."""
        return any(abs(value - listed) <= (1e-5 * listed or 1e-10) for listed in self.minima)


def load(folder: Path) -> list[Problem]:
    """One problem for each row of the table, so several for a number that is listed at several sizes."""
    text = (folder / "mgh.md").read_text()
    data: dict[int, dict] = {}
    for number, name, values in re.findall(r"^- (\d+) (\w) \(\d+\): (.*)$", text, re.MULTILINE):
        data.setdefault(int(number), {})[name] = array(values.split(), dtype=float)
    rows = [line.split("|")[1:-1] for line in text.splitlines() if re.match(r"\| \d", line)]
    return [_problem([cell.strip() for cell in row], data) for row in rows]


def _problem(row: list[str], data: dict) -> Problem:
    number, n, m = int(row[0]), int(row[2]), int(row[3])
    if number in STARTS:
        x0 = STARTS[number](arange(1.0, n + 1))
    else:
        x0 = np.resize(array(re.findall(r"-?[\d.]+", row[4]), dtype=float), n)
    finite = [
        part.split("=")[-1] for part in re.sub(r" \(.*?\)", "", row[5]).split(";") if "infinity" not in part
    ]
    minima = [
        float(value)
        for value in re.findall(r"\d[\d.]*(?:e-\d+)?", " ".join([*finite, row[8].replace("<1e-18", "0")]))
    ]
    return Problem(number, row[1], m, data.get(number, {}), x0, float(row[7]), minima)
