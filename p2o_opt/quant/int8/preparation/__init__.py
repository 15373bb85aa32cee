"""Exact rewrites of a float graph, into forms that have faster integer kernels."""
