"""Compiled kernels for agd. They take and return arrays, and are not a public interface."""
