"""What a model would cost on a CPU that is not at hand, from a table of what its kernels cost there."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError
from p2o_opt.graph.fp16_kernels import needs_fp16_cores, simulated
from p2o_opt.graph.model import piece_of, save
from p2o_opt.graph.query import reads
from p2o_opt.runtime.kernel_work import Work, kernel_work
from p2o_opt.runtime.session import Session, reason
from p2o_opt.runtime.shapes import observed_shapes

Table = Mapping[str, Sequence[float]]  # a kernel's name, and a price for each amount of its work


def estimated_cost(model: ir.Model, feed: Feed, table: Table) -> dict[str, float]:
    """The cost of one inference, node by node, in the table's unit. A fused kernel has the name of one of its nodes."""
    costs: dict[str, float] = defaultdict(float)
    for name, work in kernels(model, feed):
        costs[name] += price(work, table)
    return dict(costs)


def kernels(model: ir.Model, feed: Feed) -> list[tuple[str, Work]]:
    """The kernels that onnxruntime would call, each with its node's name."""
    in_half = []
    if needs_fp16_cores(model):  # x86 cannot load those nodes, and ARM fuses none of them
        twin = simulated(model)
        in_half = _work_of(list(filter(_is_half, _run_each_time(model))), twin, feed)
        model = _without_half(model)
        if not model.graph.outputs:
            return in_half
        if entering := [name for value in model.graph.inputs if (name := value.name or "") not in feed]:
            results = Session(twin, taps=entering).run(feed)
            feed = feed | {name: results[name] for name in entering}
    with tempfile.TemporaryDirectory(prefix="p2o-opt-", ignore_cleanup_errors=True) as folder:
        model = _fused(model, Path(folder))
    return _work_of(_run_each_time(model), model, feed) + in_half


def _work_of(nodes: Sequence[ir.Node], model: ir.Model, feed: Feed) -> list[tuple[str, Work]]:
    shapes = observed_shapes(model, feed)
    return [(re.sub(r"(_token_\d+|_nhwc)+$", "", node.name or ""), kernel_work(node, shapes)) for node in nodes]


def _is_half(node: ir.Node) -> bool:
    return any(value.dtype == ir.DataType.FLOAT16 for value in (*reads(node), *node.outputs))


def _without_half(model: ir.Model) -> ir.Model:
    """The other nodes as a model. What passes between the two kinds becomes an input or an output."""
    graph, half = model.graph, dict.fromkeys(filter(_is_half, model.graph))
    entering = [y for node in half for y in node.outputs if y.dtype != ir.DataType.FLOAT16]
    leaving = [x for node in half for x in reads(node) if x.producer() and x.graph is graph]
    outputs = dict.fromkeys(y for y in (*graph.outputs, *leaving) if y.producer() not in half)
    return piece_of(model, [node for node in graph if node not in half], [*graph.inputs, *entering], [*outputs])


def _run_each_time(model: ir.Model) -> list[ir.Node]:
    """The nodes that depend on an input. onnxruntime computes the others as it loads the model."""
    varying, nodes = set(model.graph.inputs), []
    for node in model.graph:
        if varying.intersection(reads(node)):
            varying.update(node.outputs)
            nodes.append(node)
    return nodes


def price(work: Work, table: Table) -> float:
    """A kernel that the table lacks is priced as a plain pass over its tensor."""
    name, amounts = work
    prices = table.get(name) or table.get("fp32 Add" if len(amounts) == 3 else "node", ())
    return sum(each * amount for each, amount in zip(prices, amounts, strict=False))


def _fused(model: ir.Model, folder: Path) -> ir.Model:
    """The graph after onnxruntime's own rewrites, less those that only x86 has."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.optimized_model_filepath = str(folder / "fused.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "fused.data")
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    options.add_session_config_entry("session.disable_prepacking", "1")
    path = save(model, folder / "model.onnx")[-1]
    try:
        ort.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=["NchwcTransformer"])
    except Exception as error:  # onnxruntime's errors share no base class
        raise VerificationError(f"onnxruntime cannot load it: {reason(error)}") from error
    return ir.external_data.load_to_model(ir.load(folder / "fused.onnx"))
