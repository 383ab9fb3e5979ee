"""The default back end: NumPy, and kernels compiled by numba."""
