"""The reader of Paddle 3's `.json` programs."""

import json
from typing import Any

from p2o_opt.errors import InputError
from p2o_opt.exporter.program import MAX_NESTING, Block, Op, Program, Result, Var, declared_shape, variables
from p2o_opt.exporter.registry import LOWERINGS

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
_OVERWRITES = {"assign_out_": 1, "array_pop": 0}  # the operand that is also the first result, where no rule tells
_NOT_FINITE = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}


def read(data: bytes) -> Program:
    """Raises ValueError, LookupError, TypeError or AttributeError if the data is no such program."""
    reader = _Reader()
    main = reader.block(json.loads(data)["program"]["regions"][0], depth=0)
    fetches = sorted(reader.fetches, key=lambda fetch: fetch[0])
    main.inputs, main.outputs = reader.feeds, [var for _, _, var in fetches]
    return Program("pir", main, [name for _, name, _ in fetches], reader.parameters)


class _Reader:
    def __init__(self) -> None:
        self.values: dict[int, Result] = {0: None}
        self.feeds: list[Var] = []
        self.parameters: list[Var] = []
        self.fetches: list[tuple[int, str, Var]] = []

    def block(self, region: dict[str, Any], depth: int) -> Block:
        if depth > MAX_NESTING:
            raise InputError(f"The program nests blocks more than {MAX_NESTING} deep, which is the limit.")
        source = region["blocks"][0] if region["blocks"] else {"args": [], "ops": []}
        inputs = [self.define(arg["#"], arg["TT"], f"argument_{-arg['#']}") for arg in source["args"]]
        block = Block(list(variables(inputs)), [], [])
        for index, entry in enumerate(source["ops"]):
            if entry["#"] == "p":
                self.parameters += variables([self.define(entry["O"]["%"], entry["O"]["TT"], entry["A"][3])])
            else:
                self.operator(entry, block, f"operator {index} of {source['#'].replace('_', ' ')}", depth)
        return block

    def operator(self, entry: dict[str, Any], block: Block, place: str, depth: int) -> None:
        dialect, _, kind = entry["#"].partition(".")
        attrs = {attr["N"]: _attribute(attr["AT"]) for attr in entry["A"]}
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
                self.feeds += variables([self.define(results[0]["%"], results[0]["TT"], attrs["name"])])
            case "1", "fetch":
                self.fetches.append((attrs["col"], attrs["name"], next(variables(inputs))))
            case _:
                blocks = [self.block(region, depth + 1) for region in entry.get("regions", [])]
                outputs = [self.define(out["%"], out["TT"], f"{kind.rstrip('_')}_{out['%']}") for out in results]
                position = _OVERWRITES.get(kind)
                if kind.endswith("_") and kind not in LOWERINGS and kind[:-1] in LOWERINGS:
                    kind, position = kind[:-1], position or 0
                if position is not None and isinstance(target := inputs[position], Var) and isinstance(outputs[0], Var):
                    outputs[0] = self.define(results[0]["%"], results[0]["TT"], target.name)
                block.ops.append(Op(kind, list(inputs), outputs, attrs, blocks, place))

    def define(self, number: int, kind: dict[str, Any], name: str) -> Result:
        result: Result = _variable(kind, str(name))
        if kind["#"] == "0.t_vec":
            result = list(variables([_variable(item, f"{name}_{index}") for index, item in enumerate(kind["D"])]))
        if number:
            self.values[number] = result
        return result


def _variable(kind: dict[str, Any], name: str) -> Var | None:
    if kind["#"] == "NULL":
        return None
    if kind["#"] not in ("0.t_dtensor", "1.t_dense_tensor_array"):
        return Var(name)
    element, sizes = kind["D"][:2]
    dtype = _DTYPES.get(element["#"].removeprefix("0.t_"))
    return Var(name, dtype, declared_shape(sizes), is_array=kind["#"] != "0.t_dtensor")


def _attribute(entry: dict[str, Any]) -> Any:
    if "VD" in entry:
        return _NOT_FINITE[entry["VD"]]
    if entry["#"] == "0.a_array":
        return [_attribute(item) for item in entry["D"]]
    if entry["#"] == "1.a_scalar":
        return entry["D"][1]
    return entry.get("D")
