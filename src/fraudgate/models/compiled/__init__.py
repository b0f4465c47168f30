"""The fast path: a fitted model rewritten as tables that a few numba kernels evaluate."""
