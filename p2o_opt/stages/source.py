"""MODEL, in any of its forms, as baseline ONNX with what came with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from p2o_opt.data.config import Config, read_config
from p2o_opt.data.metadata import stored_config
from p2o_opt.errors import InputError
from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.cut import before_nms
from p2o_opt.exporter.locate import ModelFiles
from p2o_opt.exporter.read import read_program
from p2o_opt.exporter.stored import thresholds, with_real_weights
from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.signature import Shapes


@dataclass
class Source:
    format: str  # "pir", "legacy" or "onnx"
    model: ir.Model
    config: Config
    inexact: list[str] = field(default_factory=list)  # lowerings that change the meaning
    thresholds: dict[str, float] = field(default_factory=dict)  # largest magnitudes that training saw, by tensor


def load_source(
    files: ModelFiles,
    opset: int | None = None,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    cut_nms: bool = False,
) -> Source:
    """An ONNX file keeps its own opset here."""
    if files.is_onnx:
        if files.weights:
            raise InputError("An ONNX file names its own weights. Leave out --weights.")
        if cut_nms:
            raise InputError("--cut-nms needs the Paddle model. Cut an ONNX file with --outputs.")
        model = load_onnx(files.program, shapes, outputs)
        return Source("onnx", model, stored_config(model) or read_config(files.program.parent))
    program = with_real_weights(read_program(files))
    program, recorded = before_nms(program) if cut_nms else (program, {})
    model, notes = convert(program.pruned(outputs), opset, shapes)
    model.metadata_props.update(recorded)
    return Source(
        program.format, model, read_config(files.program.parent), notes.inexact, thresholds(program) | notes.thresholds
    )
