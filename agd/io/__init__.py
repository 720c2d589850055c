"""Data files in, model files in and out. Only `table` and `predictions` load pandas."""
