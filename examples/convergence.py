"""Slow against fast final convergence, and why the best model is not the minimiser of f.

python examples/convergence.py [PICTURE.png]
"""

import sys

import numpy as np
from matplotlib import pyplot

import agd

random = np.random.default_rng(0)
X = random.uniform(-1, 1, (1200, 2))
y = np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1]) + 0.2 * random.normal(size=len(X))
train, held_out = (X[:200], y[:200]), (X[200:], y[200:])

net = agd.mlp([2, 12, 1], activation="tanh")
f, held_out_loss = agd.objective(net, *train, C=1e4), agd.objective(net, *held_out).value
start = net.init(seed=0, like=X)

results, errors = {}, {}
for method in ("gd", "lbfgs", "bfgs", "lm"):
    errors[method] = curve = []
    results[method] = agd.minimize(
        f,
        start,
        method=method,
        max_iter=3000,
        callback=lambda r, curve=curve: curve.append(held_out_loss(r.x)),
    )
    result = results[method]
    print(f"{method:6} f = {result.fun:.10f} after {result.nit} iterations: {result.status.name}")

# f has many local minima, so each method is measured against the one that it was heading for.
figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
for method, result in results.items():
    optimum = agd.minimize(f, result.x, method="bfgs", tol=0).fun
    agd.plot.convergence({method: result}, x="iteration", optimum=optimum, ax=left)
    right.plot(errors[method], label=method)
left.set(title="Distance to the optimum", xscale="symlog", xlim=(0, None))
right.set(title="Held-out error", xlabel="iteration", xscale="symlog", yscale="log", xlim=(0, None))
right.legend()

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=110)
else:
    pyplot.show()
