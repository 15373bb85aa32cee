"""The oldest onnxruntime that runs a model."""

import contextlib
from importlib import metadata

import onnx_ir as ir
import onnxruntime as ort

from p2o_opt import __version__
from p2o_opt.graph.model import all_nodes, opset_of

# The first release 1.N that reads an opset.
_BY_OPSET = {17: 12, 18: 14, 19: 15, 20: 17, 21: 18, 22: 21, 23: 23}


def tool_versions() -> dict[str, str]:
    versions = {"p2o-opt": __version__, "onnxruntime": ort.__version__}
    for name in ("numpy", "onnx", "onnx-ir", "onnxoptimizer", "onnxsim"):
        with contextlib.suppress(metadata.PackageNotFoundError):  # onnxoptimizer has no wheel for some machines
            versions[name] = metadata.version(name)
    return versions


def this_release() -> str:
    return ".".join(ort.__version__.split(".")[:2])


def oldest_release(model: ir.Model) -> str:
    needs = [_BY_OPSET.get(max(opset_of(model), 17))]
    needs += [None for node in all_nodes(model) if node.domain]
    return this_release() if None in needs else f"1.{max(need or 0 for need in needs)}"
