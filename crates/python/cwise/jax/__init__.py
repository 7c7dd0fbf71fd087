"""Compiles JAX functions ahead of time, and offers special functions that JAX lacks."""

from ._compile import compile
from ._special import ilog10, j0, j1, jn, logb

__all__ = ["compile", "ilog10", "j0", "j1", "jn", "logb"]
