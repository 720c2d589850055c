"""Train neural networks and minimise smooth functions, with no learning rate to tune."""

__version__ = "0.1.0"

__all__: list[str] = []
