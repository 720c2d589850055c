"""Limited-memory BFGS in the compact form of Byrd, Nocedal and Schnabel (1994).

With steps S, gradient changes Y, R the upper triangle of SᵀY and D its diagonal,

    H g = γ g + S q − γ Y p,    p = R⁻¹ Sᵀg,    q = R⁻ᵀ ((D + γ YᵀY) p − γ Yᵀg).

S, Y and g are the rows of one matrix on the device. An iteration makes one product with it to learn
and one to propose. The rest is algebra of the memory's size, on the host.
"""

import math
from dataclasses import dataclass

import numpy as np

from agd.arrays import Array
from agd.optimize.checks import check_count
from agd.optimize.directions.base import Direction, Method, Proposal, worthwhile_scaling
from agd.optimize.newton_step import NewtonStep
from agd.optimize.objective import Objective, Point


@dataclass(frozen=True)
class LBFGS(Method):
    """Limited-memory BFGS, which keeps the last `memory` steps: `2 * memory + 1` vectors."""

    memory: int = 10

    name = "lbfgs"
    takes_bounds = True

    def __post_init__(self) -> None:
        check_count("memory", self.memory, 1)

    def start(self, objective: Objective) -> Direction:
        return _CompactForm(objective, int(self.memory))


class _CompactForm(Direction):
    """Pairs live in a ring of slots. An empty slot has a zero row and column in R⁻¹."""

    def __init__(self, objective: Objective, memory: int) -> None:
        super().__init__(objective)
        self.memory = memory
        self.scaling: Array = None

    def restart(self, point: Point) -> None:
        super().restart(point)
        m = self.memory
        self.rows = self.space.full((2 * m + 1, self.space.n), 0.0)
        self.products = np.zeros(2 * m + 1)  # rows @ g
        self.weights = np.zeros(2 * m + 1)
        self.r_inverse = np.zeros((m, m))
        self.yy = np.zeros((m, m))
        self.sy = np.zeros(m)
        self.slot = 0
        self.gamma = 0.0
        self.length = self.first_length(point)

    def learn(self, old: Point, new: Point, alpha: float) -> None:
        m, slot, rows = self.memory, self.slot, self.rows
        s, y, g = self._pair(old, new)
        rows[slot, :] = s
        rows[m + slot, :] = y
        rows[2 * m, :] = g
        both = self.space.read_small(self.space.xp.concat((rows @ g, rows @ y)))
        self.products, with_y = both[: 2 * m + 1], both[2 * m + 1 :]
        self.grad_norm = math.sqrt(self.products[-1] if self.scaling is None else float(new.grad @ new.grad))
        sy, yy = float(with_y[slot]), float(with_y[m + slot])
        r_inverse = self.r_inverse
        # The slot held the oldest pair, whose column of R⁻¹ has only its diagonal entry.
        r_inverse[slot] = 0.0
        if not (sy > 0 and 0 < yy < math.inf):
            self.length *= alpha
            return
        r_inverse[:, slot] = r_inverse.dot(with_y[:m]) / -sy
        r_inverse[slot, slot] = 1 / sy
        self.yy[slot] = self.yy[:, slot] = with_y[m:-1]
        self.sy[slot] = sy
        self.gamma = sy / yy
        self.slot = (slot + 1) % m

    def propose(self, point: Point) -> Proposal:
        m, gamma, products, weights = self.memory, self.gamma, self.products, self.weights
        if not gamma:
            return self.steepest(point, self.length)
        p = self.r_inverse.dot(products[:m])
        weights[:m] = (gamma * (products[m:-1] - self.yy.dot(p)) - self.sy * p).dot(self.r_inverse)
        weights[m:-1] = gamma * p
        weights[-1] = -gamma
        direction = self.space.array(weights) @ self.rows
        if self.scaling is not None:
            direction = direction * self.scaling
        if point.free is not None:
            direction = direction * point.free
        return Proposal(direction, float(weights.dot(products)))

    def adopt(self, point: Point, newton: NewtonStep) -> Proposal:
        if self.objective.may_be_badly_scaled:
            self.scaling = worthwhile_scaling(self.space, newton)
        return super().adopt(point, newton)

    def _pair(self, old: Point, new: Point) -> tuple[Array, Array, Array]:
        s, g = new.x - old.x, new.grad
        if new.free is None:
            y = g - old.grad
        else:
            y = self.space.xp.where(new.free > 0, g - old.jac * self.objective.scale, g)
            s = s * new.free
        return (s, y, g) if self.scaling is None else (s / self.scaling, y * self.scaling, g * self.scaling)
