"""The release. Raise it whenever a solver's state or the plan of a fit changes: checkpoints go by it."""

__version__ = "0.3.1"
