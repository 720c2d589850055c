"""Descent directions. Each file holds a frozen object of options and the state that it starts for a run."""
