"""The reader of `.pdmodel` and `__model__` programs, from Paddle 1 and 2, or from Paddle 3 without PIR."""

from collections import ChainMap
from typing import Any

import numpy as np

from p2o_opt.errors import InputError
from p2o_opt.exporter.flow import pair_branches
from p2o_opt.exporter.framework import ATTRIBUTE_FIELDS, DTYPES, ProgramDesc
from p2o_opt.exporter.program import Block, Op, Program, Var, declared_shape, variables
from p2o_opt.exporter.registry import TRANSLATIONS
from p2o_opt.limits import MAX_BLOCK_DEPTH, MAX_LEGACY_ENTRIES, MAX_RANK

_PADDLE_3 = 3_000_000
_TENSOR, _TENSOR_ARRAY = 7, 13
_DTYPE_ATTRIBUTES = ("dtype", "in_dtype", "out_dtype")
UNTRANSLATED = "legacy:"  # the prefix of an operator that has no place in the vocabulary


def read(data: bytes) -> Program:
    """Raises DecodeError, ValueError, LookupError or TypeError if the data is no such program."""
    program = ProgramDesc.FromString(data)
    blocks = program.blocks
    if sum(len(block.ops) + len(block.vars) for block in blocks) > MAX_LEGACY_ENTRIES:
        raise InputError(f"The program has over {MAX_LEGACY_ENTRIES:,} operators and variables, which is the limit.")
    main = _block(blocks, 0, ChainMap(), set())
    if program.version.version >= _PADDLE_3:  # a few of its operators mean what they do in PIR
        for op in main.walk():
            op.attrs.pop("from_paddle2", None)
    ends = {kind: [op for op in main.ops if op.type == UNTRANSLATED + kind] for kind in ("feed", "fetch")}
    feeds, fetches = (sorted(ends[kind], key=lambda op: op.attrs["col"]) for kind in ends)
    main.ops = [op for op in main.ops if op.type.removeprefix(UNTRANSLATED) not in ends]
    main.inputs = [var for op in feeds for var in op.writes()]
    main.outputs = [var for op in fetches for var in op.reads()]
    stored = {v.name: _variable(v) for b in blocks for v in b.vars if v.persistable and v.type.type == _TENSOR}
    return Program("legacy", main, [var.name for var in main.outputs], list(stored.values()))


def _variable(desc: Any) -> Var:
    if desc.type.type not in (_TENSOR, _TENSOR_ARRAY):
        return Var(desc.name)
    is_array = desc.type.type == _TENSOR_ARRAY
    holder = desc.type.array if is_array else desc.type.dense
    dtype, shape = DTYPES.get(holder.tensor.data_type), declared_shape(holder.tensor.dims)
    if holder.lod_level > MAX_RANK:
        raise ValueError("not a number of LoD levels")
    return Var(desc.name, dtype, shape, is_array, max(holder.lod_level, 0))


def _block(blocks: Any, index: int, outer: ChainMap[str, Var], visited: set[int]) -> Block:
    if index in visited or index < 0:
        raise ValueError(f"block {index} is entered twice, or is none")
    if len(outer.maps) > MAX_BLOCK_DEPTH + 1:
        raise InputError(f"The program nests blocks more than {MAX_BLOCK_DEPTH} deep, which is the limit.")
    visited.add(index)
    scope = outer.new_child({desc.name: _variable(desc) for desc in blocks[index].vars})
    ops = [Op("create_array", [], [var]) for var in scope.maps[0].values() if var.is_array]  # empty at each entry
    for position, desc in enumerate(blocks[index].ops):
        op = _operator(desc, scope)
        op.place = f"operator {position} of block {index}"
        if "sub_block" in op.attrs:
            op.blocks = [_block(blocks, op.attrs["sub_block"], scope, visited)]
            if op.type == "while":
                op.blocks[0].outputs = list(variables(op.inputs))
        ops.append(op)
    return Block([], pair_branches(ops), [])


def _operator(desc: Any, scope: ChainMap[str, Var]) -> Op:
    inputs, outputs = (
        {slot.parameter: [scope.get(name) or Var(name) for name in slot.arguments] for slot in slots}
        for slots in (desc.inputs, desc.outputs)
    )
    attrs = {attr.name: _attribute(attr, scope) for attr in desc.attrs}
    translation = TRANSLATIONS.get(desc.type)
    if translation is None:
        return Op(UNTRANSLATED + desc.type, list(inputs.values()), list(outputs.values()), attrs)
    attrs = translation.defaults | attrs
    inputs |= {f">{slot}": names for slot, names in outputs.items()}
    return Op(
        translation.type,
        [_pick(sources, inputs, attrs) for sources in translation.inputs],
        [_pick(sources, outputs, {}) for sources in translation.outputs],
        attrs | {new: attrs[old] for old, new in translation.renamed.items() if old in attrs},
    )


def _pick(sources: str, slots: dict[str, list[Var]], attrs: dict[str, Any]) -> Any:
    for source in sources.split("|"):
        if source.startswith("@") and (value := attrs.get(source[1:])) is not None:
            holds_variables = isinstance(value[0] if isinstance(value, list) and value else value, Var)
            return value if holds_variables else np.asarray(value, np.int64 if value == [] else None)
        if names := slots.get(source.removesuffix("*")):
            return names if source.endswith("*") else names[0]
    return None


def _attribute(attr: Any, scope: ChainMap[str, Var]) -> Any:
    field = ATTRIBUTE_FIELDS[attr.type]
    value = getattr(attr, field)
    match field:
        case "var_name":
            return scope[value]
        case "vars_name":
            return [scope[name] for name in value]
        case "scalar":
            return _scalar(value)
        case "scalars":
            return [_scalar(item) for item in value]
        case "i" if attr.name in _DTYPE_ATTRIBUTES:
            return DTYPES.get(value)
    return value if isinstance(value, str | bytes | int | float) else list(value)


def _scalar(desc: Any) -> bool | int | float | complex:
    return {1: desc.b, 2: desc.i, 3: desc.r, 4: complex(desc.c.r, desc.c.i)}[desc.type]
