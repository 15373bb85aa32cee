"""The one walk that applies rewrite rules. It owns subgraphs, names, graph outputs and clean-up.

A rule looks back from the last node of its pattern, and returns what replaces that node's results, built with the
Builder that it is given. It returns None where its pattern is not there, and `Declined` where the pattern is there but
a condition fails. It never edits a node or a constant in place, so other consumers are safe.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import onnx
import onnx_ir as ir

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder, detach
from p2o_opt.graph.contents import evaluate
from p2o_opt.graph.infer import infer, refine
from p2o_opt.graph.model import discard, is_dead, is_placeholder, opset_of, tidy
from p2o_opt.graph.query import dims, is_read, operands, subgraphs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Declined:
    """Why a rule left a node alone. `-v` prints it."""

    reason: str


Rule = Callable[[Builder, ir.Node], ir.Value | Sequence[ir.Value] | Declined | None]
R = TypeVar("R", bound=Rule)
_MAX_SWEEPS = 12
_MAX_GENERATIONS = 32  # of replacements of one node, so that even rules that feed each other come to an end


@dataclass
class Pass:
    """Rules under one name."""

    name: str
    summary: str
    rules: list[tuple[tuple[str, ...], Rule]] = field(default_factory=list)
    edits: list[Callable[[ir.Graph], int]] = field(default_factory=list)

    def on(self, *op_types: str) -> Callable[[R], R]:
        """Add a rule for patterns that end in one of these operators, or in any if none is named."""

        def register(rule: R) -> R:
            self.rules.append((op_types or ("*",), rule))
            return rule

        return register

    def whole(self, edit: Callable[[ir.Graph], int]) -> Callable[[ir.Graph], int]:
        """Add an edit that needs to see a whole graph. It returns how many changes it made."""
        self.edits.append(edit)
        return edit


def rewrite(model: ir.Model, passes: Sequence[Pass]) -> Counter[str]:
    """Apply the passes until nothing changes, and count what each did. Earlier passes get the first try at a node."""
    return _walked(model, _Walk(opset_of(model), passes, {})) if passes else Counter()


def rewrite_in_turn(model: ir.Model, passes: Sequence[Pass]) -> Counter[str]:
    """Each pass runs to its end before the next starts."""
    inferred: dict[ir.Node, object] = {}  # shared, as inferring shapes takes most of a walk's time
    return sum((_walked(model, _Walk(opset_of(model), [each], inferred)) for each in passes), Counter())


def _walked(model: ir.Model, walk: "_Walk") -> Counter[str]:
    model.graph.initializers.clear()  # so that a replaced weight is freed at once
    for _ in range(_MAX_SWEEPS):
        before = walk.counts.total()
        walk.sweep(model.graph)
        if walk.counts.total() == before:
            break
    tidy(model)
    return walk.counts


class _Walk:
    def __init__(self, opset: int, passes: Sequence[Pass], inferred: dict[ir.Node, object]) -> None:
        self.opset, self.passes, self.counts = opset, passes, Counter[str]()
        self.rules: dict[str, list[tuple[str, Rule]]] = defaultdict(list)
        self.inferred = inferred  # for each node, the inputs from which its shapes were last inferred
        self.generation = Counter[ir.Node]()
        self.explained: set[tuple[str, ir.Node]] = set()  # so that later sweeps do not repeat a reason
        for each in passes:
            for op_types, rule in each.rules:
                for op_type in op_types:
                    self.rules[op_type].append((each.name, rule))

    def sweep(self, graph: ir.Graph) -> None:
        for node in graph:  # nodes inserted after this one are visited next
            for inner in subgraphs(node):
                self.sweep(inner)
            if is_dead(node):
                _prune(node)
            elif self.infer(node) and node.domain == "" and self.generation[node] < _MAX_GENERATIONS:
                self.apply(node)
        for each in self.passes:
            if changes := sum(edit(graph) for edit in each.edits):
                log.info("%s made %d changes", each.name, changes)
                self.counts[each.name] += changes

    def infer(self, node: ir.Node) -> bool:
        """False for a node that can never run, such as one in a branch that fixed shapes have ruled out."""
        state = [(id(value), dims(value)) for value in node.inputs]
        if self.inferred.get(node) != state:
            try:
                infer(node, self.opset)
                evaluate(node)  # for what it learns of shape tensors
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
                return False
            self.inferred[node] = state
        return all(value.type is not None for value in operands(node))

    def apply(self, node: ir.Node) -> None:
        for name, rule in [*self.rules["*"], *self.rules[node.op_type]]:
            g = Builder(self.opset)
            try:
                results = rule(g, node)
            except Unsupported as error:  # the replacement has no form at this opset
                results = Declined(str(error))
            where = node.op_type, node.outputs[0].name
            if isinstance(results, Declined):
                if (name, node) not in self.explained:
                    self.explained.add((name, node))
                    log.info("%s left %s -> %r alone: %s", name, *where, results.reason)
            elif results is not None and _replace(node, [results] if isinstance(results, ir.Value) else results, g):
                log.info("%s rewrote %s -> %r", name, *where)
                self.counts[name] += 1
                self.generation.update(dict.fromkeys(g.nodes, self.generation[node] + 1))
                return
            for unused in g.nodes:
                detach(unused)


def _replace(node: ir.Node, results: Sequence[ir.Value], g: Builder) -> bool:
    graph = node.graph
    assert graph is not None
    pairs = [(old, new) for old, new in zip(node.outputs, results, strict=False) if is_read(old)]
    fresh = {value for made in g.nodes for value in made.outputs}
    if node.op_type == "Identity" and node.outputs[0].is_graph_output() and not _can_be_output(results[0], graph):
        return False
    for old, new in pairs:
        if old.is_graph_output() and not (new in fresh or _can_be_output(new, graph)):
            copy = ir.Node("", "Identity", [new], num_outputs=1)
            g.nodes.append(copy)
            new, new.type = copy.outputs[0], old.type
        is_port = new.is_graph_input() or new.is_graph_output()
        if old.is_graph_output() or (new.const_value is None and is_placeholder(new.name) and not is_port):
            new.name = old.name
        if new.producer() is not None:
            refine(new, dims(old))
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        fresh.discard(new)
    if g.nodes:
        graph.insert_after(node, g.nodes)
    _prune(node)
    return True


def _can_be_output(value: ir.Value, graph: ir.Graph) -> bool:
    producer = value.producer()
    return producer is not None and producer.graph is graph and not value.is_graph_output()


def _prune(node: ir.Node) -> None:
    """Remove a dead node and those that only it kept alive, so that rules see true counts of consumers."""
    stack = [node]
    while stack:
        node = stack.pop()
        if node.graph is not None and is_dead(node):
            stack += [producer for value in operands(node) if (producer := value.producer()) is not None]
            discard(node)
