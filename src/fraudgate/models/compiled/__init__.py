"""The fast path: a fitted model rewritten as arrays that a few numba kernels evaluate."""
