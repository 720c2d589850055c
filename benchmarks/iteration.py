"""A whole L-BFGS iteration on the smallest network, beside SciPy's L-BFGS-B driving JAX."""

from functools import partial

import jax
import numpy as np
import scipy.optimize
from threadpoolctl import ThreadpoolController

import agd
from benchmarks import peers, workloads
from benchmarks.timing import duration, print_table, race

ITERATIONS = 200


def measure(dtype: str) -> list[str]:
    work = workloads.tiny(dtype)
    (X, y), start = work.data(), work.thetas()[0]
    f, loss = agd.objective(work.net, X, y), peers.jax_loss(work)
    data = jax.numpy.asarray(X), jax.numpy.asarray(y)

    @jax.jit
    def both(theta, X, y):
        """As one array, which is the quickest way out of JAX."""
        value, gradient = jax.value_and_grad(
            lambda t: loss([p for Wb in work.net.unpack(t) for p in Wb], X, y)
        )(theta)
        return jax.numpy.append(gradient, value)

    def for_scipy(theta: np.ndarray) -> tuple[float, np.ndarray]:
        found = np.asarray(both(theta.astype(dtype), *data)).astype(np.float64)
        return found[-1], found[:-1]

    def scipy_run(blas_threads: int | None) -> scipy.optimize.OptimizeResult:
        options = {"maxiter": ITERATIONS, "ftol": 0, "gtol": 0}
        with controller.limit(limits=blas_threads, user_api="blas"):
            return scipy.optimize.minimize(for_scipy, start, jac=True, method="L-BFGS-B", options=options)

    controller = ThreadpoolController()
    workloads.require_agreement("JAX", for_scipy(start), f.value_and_grad(start))
    runs = {
        "agd": partial(agd.minimize, f, start, method="lbfgs", tol=0, max_iter=ITERATIONS),
        "one": partial(scipy_run, 1),
        "all": partial(scipy_run, None),
    }
    results = {name: run() for name, run in runs.items()}
    times = race(runs | {"gradient": lambda: f.value_and_grad(start)})
    ours, theirs = (min(times[k] / results[k].nit for k in names) for names in (["agd"], ["one", "all"]))
    reached = f"{results['agd'].fun:.3g}, {results['one'].fun:.3g}"
    return [
        str(work),
        duration(ours),
        duration(times["gradient"]),
        duration(theirs),
        f"{theirs / ours:.2f}×",
        reached,
    ]


def main() -> None:
    header = ["Network", "agd", "of which the gradient", "SciPy and JAX", "Ratio", "f reached by each"]
    print_table(header, map(measure, ["float32", "float64"]))


if __name__ == "__main__":
    main()
