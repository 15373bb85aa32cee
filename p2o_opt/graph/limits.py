"""Moved to graph/sizes.py."""

from p2o_opt.graph.sizes import check_size  # noqa: F401

MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError),
    *(RuntimeError, StopIteration, TypeError, ValueError),
)
