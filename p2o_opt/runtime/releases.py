"""Which releases of onnxruntime load a model. releases.toml is read off the releases themselves.

Outside this file a release is text, such as "1.16". Inside, it is the N of 1.N.
"""

import functools
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import onnx
import onnx_ir as ir
import onnxruntime as ort

from p2o_opt.errors import InputError, Unsupported
from p2o_opt.graph.fp16_kernels import DOMAIN, FUSED_CONV, is_fused_conv
from p2o_opt.graph.model import all_nodes, opset_of
from p2o_opt.graph.plugins import is_plugin

_OLDEST, _INSTALLED = 16, int(ort.__version__.split(".")[1])
INSTALLED = f"1.{_INSTALLED}"
_LATE_PASSES = {"fused_hard_swish": 30}  # the passes whose result an old release cannot load
_MAY_BE_EMPTY = ("NonMaxSuppression", "NonZero", "Compress")


class _Table(msgspec.Struct):
    opset: dict[int, int]  # each with the lowest IR version that it can have, as our files do
    operators: dict[str, dict[int, str]]


class _Need(NamedTuple):
    release: int
    cause: str
    follows_opset: bool = False  # whether a lower opset may avoid it


def oldest_release(model: ir.Model) -> tuple[str, str]:
    """The oldest release that loads the model, and what rules out older ones. The cause is empty for 1.16."""
    need = _greatest_need(model)
    return f"1.{need.release}", need.cause


def loads_in(model: ir.Model, release: str | None) -> bool:
    """With no release named, any will do."""
    return not release or _greatest_need(model).release <= _number(release)


def require_release(model: ir.Model, release: str) -> None:
    """Refuse a model that the release cannot load."""
    if not loads_in(model, release):
        need = _greatest_need(model)
        upgrade = f"--onnxruntime 1.{need.release}, with that release on the device"
        remedy = f"a lower --opset, or {upgrade}" if need.follows_opset else upgrade
        raise Unsupported(
            f"onnxruntime {release} cannot load this model: it needs 1.{need.release} because of {need.cause}. "
            f"Give {remedy}."
        )


def newest_opset(release: str) -> int:
    return max(opset for opset, since in _table().opset.items() if since <= _number(release))


def late_passes(release: str | None) -> list[str]:
    """The passes that must be off for a release, and for the installed one, which checks every export."""
    bound = min(_number(release or INSTALLED), _INSTALLED)
    return [name for name, since in _LATE_PASSES.items() if since > bound]


def _number(release: str) -> int:
    match = re.fullmatch(r"v?1\.([0-9]{1,3})(\.[0-9]+\S*)?", release.strip(), re.IGNORECASE)
    if not match:
        raise InputError(f"{release!r} is not a release of onnxruntime. Write it as 1.18 or 1.18.1.")
    if int(match[1]) < _OLDEST:
        raise InputError(
            f"Nothing is known of onnxruntime before 1.{_OLDEST}. For {release}, give 1.{_OLDEST} with an --opset that "
            "it loads, and try the model there."
        )
    return int(match[1])


@functools.cache
def _table() -> _Table:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Table, str_keys=True)


def _greatest_need(model: ir.Model) -> _Need:
    return max(_needs(model), key=lambda need: need.release)


def _needs(model: ir.Model) -> Iterator[_Need]:
    """What the table lacks is taken to need the installed release. Among equal needs, the first is reported."""
    table, opset, nodes = _table(), opset_of(model), list(all_nodes(model))
    yield _Need(_OLDEST, "")
    if opset > min(table.opset):
        yield _Need(table.opset.get(opset, _INSTALLED), f"opset {opset}", follows_opset=True)
    drops_axis = any(n.op_type.startswith("Reduce") and not n.attributes.get_int("keepdims", 1) for n in nodes)
    if drops_axis and any(node.op_type in _MAY_BE_EMPTY for node in nodes):  # 1.16 loads it, and fails as it runs
        yield _Need(17, "a reduction over what may be empty, such as the boxes that NMS keeps")
    if any(map(is_fused_conv, nodes)):
        yield _Need(19, f"{DOMAIN}.{FUSED_CONV}, whose depthwise kernel ignored its bias until then")
    for node in nodes:
        if not is_plugin(node):  # which no release has
            yield from _node_needs(node, opset)


def _node_needs(node: ir.Node, opset: int) -> Iterator[_Need]:
    if node.domain:
        name = f"{node.domain}.{node.op_type}"
        history = _table().operators.get(f"{name} 1", {_INSTALLED: ""})
    else:
        version = onnx.defs.get_schema(node.op_type, opset).since_version
        name = f"{node.op_type} at opset {opset}"
        history = _table().operators.get(f"{node.op_type} {version}", {})
    features = _features(node)
    for release, added in history.items():
        if not added:
            yield _Need(release, name, follows_opset=not node.domain)
        for feature in added.split():
            if feature in features:
                yield _Need(release, f"{name.partition(' ')[0]} {features[feature]}")


def _features(node: ir.Node) -> dict[str, str]:
    """What a node asks of a kernel: each as the table spells it, and in words."""
    features = {name: f"with {name}" for name in node.attributes}
    if "activation" in node.attributes:
        activation = node.attributes["activation"].value
        features[f"activation={activation}"] = f"with {activation}"
    for side, values in (("input", node.inputs), ("output", node.outputs)):
        for index, value in enumerate(values):
            if value is None:
                continue
            features[f"{side}{index}"] = f"with {side} {index}"
            if value.dtype is not None:
                features[f"{side}{index}={value.dtype.name.lower()}"] = f"on {value.dtype.name.lower()}"
    return features
