"""CUDA kernels and their launch code. Every module here but `source` and `plan` imports CuPy."""
