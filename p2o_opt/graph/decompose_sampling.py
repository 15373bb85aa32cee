from p2o_opt.graph.decompose.sampling import NEAREST_AWAY, grid_sample  # noqa: F401
