"""The reader of Paddle 3's `.json` programs."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from p2o_opt.errors import InputError
from p2o_opt.exporter.program import Block, Op, Program, Result, Var, declared_shape, variables
from p2o_opt.exporter.registry import LOWERINGS
from p2o_opt.limits import MAX_BLOCK_DEPTH, MAX_JSON_CONTAINERS

VERSION = 4  # up to this one, a version only widened the types of attributes, or added some with defaults
_DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "ui8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}
_OVERWRITES = {"assign_out_": 1, "where_": 1, "array_pop": 0}  # the operand that is also the first result
_OVERWRITE_STATE = ("quantize", "moving_average")  # in place, these overwrite their scales and not their data
_SOURCES = ("1.data", "1.feed")
_CUSTOM = "3"  # a dialect
_NOT_FINITE = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}


def read(data: bytes) -> Program:
    """Raises DecodeError, ValueError, LookupError, TypeError or AttributeError if the data is no such program."""
    if data.count(b"[") + data.count(b"{") > MAX_JSON_CONTAINERS:
        raise InputError(f"The program has over {MAX_JSON_CONTAINERS:,} lists and objects, which is the limit.")
    file = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8))
    (region,) = file["program"]["regions"]
    reader = _Reader(set(_given_names(region)))
    main = reader.block(region, depth=0)
    fetches = sorted(reader.fetches, key=lambda fetch: fetch[0])
    main.inputs, main.outputs = reader.feeds, [var for _, _, var in fetches]
    program = Program("pir", main, [name for _, name, _ in fetches], reader.parameters)
    if (version := file.get("base_code", {}).get("version", VERSION)) > VERSION:
        program.doubts.append(
            f"The program is of PIR version {version}, and is read as version {VERSION}. If Paddle has changed one of "
            "its operators, the result is wrong: compare it with Paddle's, with `p2o-opt verify`."
        )
    return program


def _given_names(region: dict[str, Any]) -> Iterator[str]:
    """Inputs and parameters have names. Results have only numbers."""
    for entry in (entry for block in region["blocks"] for entry in block["ops"]):
        if entry["#"] == "p":
            yield entry["A"][3]
        elif entry["#"] in _SOURCES:
            yield _attributes(entry["A"])["name"]
        for inner in entry.get("regions", []):
            yield from _given_names(inner)


class _Reader:
    def __init__(self, given: set[str]) -> None:
        self.given = given
        self.values: dict[int, Result] = {0: None}
        self.feeds: list[Var] = []
        self.parameters: list[Var] = []
        self.fetches: list[tuple[int, str, Var]] = []

    def block(self, region: dict[str, Any], depth: int) -> Block:
        if depth > MAX_BLOCK_DEPTH:
            raise InputError(f"The program nests blocks more than {MAX_BLOCK_DEPTH} deep, which is the limit.")
        source = region["blocks"][0] if region["blocks"] else {"args": [], "ops": []}
        inputs = [self.result(arg["#"], arg["TT"], f"argument_{-arg['#']}") for arg in source["args"]]
        block = Block(list(variables(inputs)), [], [])
        for index, entry in enumerate(source["ops"]):
            if entry["#"] == "p":
                self.parameters += variables([self.define(entry["O"]["%"], entry["O"]["TT"], entry["A"][3])])
            else:
                self.operator(entry, block, f"operator {index} of {source['#'].replace('_', ' ')}", depth)
        return block

    def operator(self, entry: dict[str, Any], block: Block, place: str, depth: int) -> None:
        dialect, _, kind = entry["#"].partition(".")
        attrs = _attributes(entry["A"])
        inputs, results = [self.values[operand["%"]] for operand in entry["I"]], entry["O"]
        match dialect, kind:
            case "0", "combine":
                self.values[results[0]["%"]] = list(variables(inputs))
            case "0", "split":
                self.values.update(zip((result["%"] for result in results), variables(inputs), strict=True))
            case "0", "slice":
                self.values[results[0]["%"]] = list(variables(inputs))[attrs["index"]]
            case "0", "shadow_output" | "set_parameter":
                pass
            case "2", "yield":
                block.outputs = list(variables(inputs))
            case "1", "data" | "feed":
                is_stored = _attributes(entry.get("OA", [])).get("persistable") == [True]
                source = self.define(results[0]["%"], results[0]["TT"], attrs["name"])
                (self.parameters if is_stored else self.feeds).extend(variables([source]))
            case "1", "fetch":
                self.fetches.append((attrs["col"], attrs["name"], next(variables(inputs))))
            case _:
                if dialect == _CUSTOM:  # whatever its name, it is the user's own code
                    kind = f"custom_op.{kind}"
                blocks = [self.block(region, depth + 1) for region in entry.get("regions", [])]
                outputs = [self.result(out["%"], out["TT"], f"{kind.rstrip('_')}_{out['%']}") for out in results]
                kind, position = _in_place(kind)
                if position is not None and isinstance(target := inputs[position], Var) and isinstance(outputs[0], Var):
                    outputs[0] = self.values[results[0]["%"]] = replace(outputs[0], name=target.name)
                block.ops.append(Op(kind, list(inputs), outputs, attrs, blocks, place))

    def result(self, number: int, kind: dict[str, Any], name: str) -> Result:
        """A value under a synthetic name, which must not be that of an input or a parameter."""
        if kind["#"] != "0.t_vec":
            return self.define(number, kind, self.free(name))
        items = [_variable(item, self.free(f"{name}_{index}")) for index, item in enumerate(kind["D"])]
        return self.keep(number, list(variables(items)))

    def free(self, name: str) -> str:
        while name in self.given:
            name += "_"
        return name

    def define(self, number: int, kind: dict[str, Any], name: str) -> Result:
        return self.keep(number, _variable(kind, name))

    def keep(self, number: int, result: Result) -> Result:
        if number in self.values and number:
            raise ValueError(f"value {number} is defined twice")
        self.values[number] = result if number else None
        return result


def _in_place(kind: str) -> tuple[str, int | None]:
    """The operator to lower, and the operand that its first result overwrites."""
    if not kind.endswith("_") or kind in LOWERINGS or kind[:-1] not in LOWERINGS:
        return kind, _OVERWRITES.get(kind)
    return kind[:-1], None if any(word in kind for word in _OVERWRITE_STATE) else _OVERWRITES.get(kind, 0)


def _variable(kind: dict[str, Any], name: str) -> Var | None:
    if kind["#"] == "NULL":
        return None
    if kind["#"] not in ("0.t_dtensor", "1.t_dense_tensor_array"):
        return Var(name)
    element, sizes = kind["D"][:2]
    dtype = _DTYPES.get(element["#"].removeprefix("0.t_"))
    return Var(name, dtype, declared_shape(sizes), is_array=kind["#"] != "0.t_dtensor")


def _attributes(entries: list[dict[str, Any]]) -> dict[str, Any]:
    return {entry["N"]: _attribute(entry["AT"]) for entry in entries}


def _attribute(entry: dict[str, Any]) -> Any:
    if "VD" in entry:
        return _NOT_FINITE[entry["VD"]]
    if entry["#"] == "0.a_array":
        return [_attribute(item) for item in entry["D"]]
    if entry["#"] in ("0.a_c64", "0.a_c128"):
        return complex(*entry["D"])
    if entry["#"] == "1.a_scalar" and entry["D"][0].startswith("complex"):
        return complex(*entry["D"][1:])
    if entry["#"] == "1.a_scalar":
        return entry["D"][1]
    return entry.get("D")
