"""Tools for ONNX graphs that every stage shares: building, reading, inferring, loading and saving."""

from p2o_opt.graph import decompose  # noqa: F401 (importing it registers the decompositions)
