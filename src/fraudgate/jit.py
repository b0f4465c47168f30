"""Compiling a function with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: bool) -> Function:
    every = {"nogil": True, "error_model": "numpy", **options}
    try:
        return cast(Function, numba.njit(cache=True, **every)(function))
    except RuntimeError:  # nowhere to write the cache, so each process compiles for itself
        return cast(Function, numba.njit(**every)(function))


def inner_kernel(function: Function) -> Function:
    """For one that makes no array. It is spared counting references to those that it is given."""
    return kernel(function, _nrt=False)
