"""Evening out the channels between two layers, so that one grid serves them all."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.layers import layer, refill
from p2o_opt.graph.model import tidy
from p2o_opt.graph.query import operands, private_producer
from p2o_opt.quant.calibrate import watch

_MOST_GAIN = 16  # a channel that the samples hardly wake may be louder on other inputs


def equalize(model: ir.Model, samples: Sequence[Sample], progress: Callable[[int, int], None]) -> int:
    """Scale quiet channels up in one convolution and down in the next, in place. Relu lets a positive factor pass.

    A depthwise reader has a step for each channel, so it takes the whole factor; any other takes its square root.
    """
    pairs = {}
    for node in model.graph:
        if node.op_type == "Conv" and layer(node):
            activation = private_producer(node.inputs[0], "Relu", "LeakyRelu")
            if layer(first := private_producer((activation or node).inputs[0], "Conv")):
                pairs[operands(node)[0].name or ""] = first, node
    peaks: dict[str, np.ndarray] = {}
    for name, x in watch(model, list(pairs), samples, progress) if pairs else ():
        peaks[name] = np.maximum(peaks.get(name, 0), np.abs(x).max((0, *range(2, x.ndim)), initial=0))
    model.graph.initializers.clear()  # so that a replaced weight is freed at once
    for name, (first, second) in pairs.items():
        before, after = layer(first), layer(second)
        assert first and before and after
        gain = (peaks[name].max() / np.maximum(peaks[name], 1e-30)).clip(1, _MOST_GAIN) ** (
            1 if after.is_depthwise else 0.5
        )
        refill(first, before.scale_outputs(gain))
        refill(second, after.scale_inputs(1 / gain))
    tidy(model)
    return len(pairs)
