from p2o_opt.graph.decompose.einsum import einsum  # noqa: F401
