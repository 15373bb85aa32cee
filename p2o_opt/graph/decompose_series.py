from p2o_opt.graph.decompose.series import running  # noqa: F401
