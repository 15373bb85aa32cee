"""The shapes that a model's tensors take for one input."""

import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.graph.model import named_values
from p2o_opt.runtime.session import Session

Sizes = dict[str, tuple[int, ...]]


def observed_shapes(model: ir.Model, feed: Feed) -> Sizes:
    """Of every tensor of the main graph, by name."""
    probe = model.clone()
    tensors = {
        name: value for name, value in named_values(probe).items() if not isinstance(value.type, ir.SequenceType)
    }
    probe.graph.outputs.clear()
    for name, value in tensors.items():
        shape = ir.Value(name=f"shape of {name}", type=ir.TensorType(ir.DataType.INT64))
        probe.graph.append(ir.Node("", "Shape", [value], outputs=[shape], name=shape.name))
        probe.graph.outputs.append(shape)
    shapes = Session(probe, literal=True).run(feed).values()
    return {name: tuple(shape.tolist()) for name, shape in zip(tensors, shapes, strict=True)}
