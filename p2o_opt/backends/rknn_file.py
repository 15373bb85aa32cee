"""An .rknn file for Rockchip's NPU, with the graph that it was built from, which is what the simulator takes."""

import shutil
from pathlib import Path

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.backends import Artifact
from p2o_opt.files import StrPath
from p2o_opt.graph.builder import const
from p2o_opt.graph.model import save, tidy
from p2o_opt.graph.query import constant, operands
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.engines.native import companions, digests
from p2o_opt.runtime.half_engines import in_float32
from p2o_opt.runtime.native import description_of, write_description
from p2o_opt.runtime.rknn_simulator import Simulator, Toolkit


class RknnFile:
    is_here = False

    def __init__(self, platform: str, toolchain: StrPath | None) -> None:
        self._platform, self._toolkit = platform, Toolkit(toolchain)
        self.engine = f"rknn-toolkit2 {self._toolkit.version}, for the {platform.upper()}"
        self._simulators: dict[Path, Simulator] = {}

    def compile(self, model: ir.Model, path: Path) -> Artifact:
        about = description_of(model, "rknn", engine_version=self._toolkit.version, platform=self._platform)
        save(_with_zero_points(in_float32(model)), graph := companions(path)[0])
        self._simulators[path] = Simulator(self._toolkit, self._platform, graph, about.inputs, about.outputs)
        shutil.copyfile(self._simulators[path].file, path)
        write_description(path, replace(about, sha256=digests(path)))
        return Artifact(path, tuple(companions(path)), f"the simulator of {self.engine}", for_simulator=graph)

    def open(self, artifact: Artifact, threads: int = 0) -> Engine:
        return self._simulators[artifact.path]


def _with_zero_points(model: ir.Model) -> ir.Model:
    """In place. The toolkit fails on a DequantizeLinear that leaves out its zero point, as that of a bias does."""
    for node in model.graph:
        if node.op_type == "DequantizeLinear" and len(inputs := operands(node)) == 2:
            node.resize_inputs(3)
            node.replace_input_with(2, const(np.zeros_like(constant(inputs[1])), inputs[0].dtype))
    tidy(model)
    return model
