"""Saving a fit as it goes, and resuming it. docs/checkpoints.md has the format."""
