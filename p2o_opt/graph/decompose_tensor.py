from p2o_opt.graph.decompose.tensor import flat_rows  # noqa: F401
