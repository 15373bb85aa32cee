"""Bad programs, weights and ONNX files."""

import functools
import json
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import onnx

from p2o_opt.exporter.framework import ProgramDesc
from tests.boards import dense, text_model
from tests.hostile.registry import BAD, LEGACY, LFS, PIR, bad, sparse, written
from tests.support import CASES, DIGITS

# Programs and weights

DAMAGES = {
    "truncated": (lambda data: data[:-7], "cut short|corrupt"),
    "empty": (lambda data: b"", "empty|cut short|no outputs"),
    "lfs": (lambda data: LFS, "git lfs pull"),
    "html": (lambda data: b"<!DOCTYPE html><html>404</html>", "web page"),
    "pickle": (lambda data: pickle.dumps({"w": 1}), "training checkpoint"),
}


def damaged(case, name, damage):
    path = shutil.copytree(case, Path("model")) / name if case else dense(Path(name))
    path.write_bytes(damage(path.read_bytes()))
    return f"export {'model' if case else name}"


for _case, _name in [(PIR, "model.json"), (LEGACY, "model.pdmodel"), (PIR, "model.pdiparams"), (None, "model.onnx")]:
    for _kind, (_damage, _message) in DAMAGES.items():
        BAD[f"{_kind}-{_name}"] = functools.partial(damaged, _case, _name, _damage), _message


def with_weights(data):
    shutil.copytree(PIR, "model")
    written("model/model.pdiparams", data)
    return "export model"


@bad("another model")
def another_models_weights():
    return with_weights((CASES / "ops/pir_conv2d_nhwc/model.pdiparams").read_bytes())


@bad("cut short or corrupt", huge=b"\x10\xff\xff\xff\xff\x7f" * 2, negative=b"\x10" + b"\xff" * 9 + b"\x01")
def weight_of_size(sizes):
    return with_weights(bytes(16) + struct.pack("<I", len(sizes) + 2) + b"\x08\x05" + sizes + bytes(64))


@bad("cut short or corrupt")
def endless_sequence_offsets():
    return with_weights(struct.pack("<IQQ", 0, 1, 2**64 - 1) + bytes(64))


@bad("larger than a Paddle program|over 2 GiB", json="a.json", pdmodel="a.pdmodel", onnx="a.onnx")
def three_gigabytes_of(name):
    return f"export {sparse(name, 3 << 30)}"


@bad("2,000,000 operators")
def countless_operators():
    ops = b"\x22\x00" * (1 << 21)
    return "export " + written("a.pdmodel", b"\x0a\x80\x80\x80\x02" + ops)


@bad("10,000,000 lists")
def countless_lists():
    return "export " + written("a.json", "[" + "[]," * 10**7 + "[]]")


@bad("corrupt")
def deep_json():
    return "export " + written("a.json", "[" * 200_000)


@bad("32 deep")
def deep_blocks():
    region = {"blocks": []}
    for _ in range(50):
        op = {"#": "1.if", "A": [], "I": [], "O": [], "regions": [region]}
        region = {"blocks": [{"#": "block_0", "args": [], "ops": [op]}]}
    return "export " + written("a.json", json.dumps({"program": {"regions": [region]}}))


@bad("corrupt", itself=0, last=-1)
def a_block_that_enters(index):
    program = ProgramDesc.FromString((CASES / "ops/legacy_while_counter/model.pdmodel").read_bytes())
    next(attr for op in program.blocks[0].ops for attr in op.attrs if attr.name == "sub_block").block_idx = index
    return "export " + written("a.pdmodel", program.SerializeToString())


@bad("outside")
def a_parameter_outside_the_folder():
    program = ProgramDesc.FromString((LEGACY / "model.pdmodel").read_bytes())
    next(var for var in program.blocks[0].vars if var.persistable and var.type.type == 7).name = "../secret"
    return "export " + written("a.pdmodel", program.SerializeToString())


def pir(*ops, shape=(1,)):
    """A program that feeds x as value 1, and fetches the last result. An operator is its name, operands, attributes."""
    tensor = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, shape]}
    steps = [("data", [], {"name": "x"}), *ops, ("fetch", [len(ops) + 1], {"name": "y", "col": 0})]
    entries = [
        {
            "#": name if "." in name else f"1.{name}",
            "A": [{"N": key, "AT": {"#": "", "D": value}} for key, value in attrs.items()],
            "I": [{"%": operand} for operand in operands],
            "O": [{"%": number, "TT": tensor}],
        }
        for number, (name, operands, attrs) in enumerate(steps, 1)
    ]
    region = {"blocks": [{"#": "block_0", "args": [], "ops": entries}]}
    return {"base_code": {"magic": "pir", "version": 4}, "program": {"regions": [region]}}


def _ints(*values):
    return "full_int_array", [], {"value": values}


@bad(
    r"Cannot convert \w+ .*limit of [\d,]+ elements",
    full=[("full", [], {"shape": [10**9], "value": 1})],
    expand=[_ints(10**6, 10**6), ("expand", [1, 2], {})],
    tile=[_ints(2**40), ("tile", [1, 2], {})],
    arange=[_ints(0), _ints(2 * 10**9), _ints(1), ("arange", [2, 3, 4], {})],
    eye=[_ints(10**6), ("eye", [2, 2], {})],
    pad=[_ints(0), ("pad", [1, 2], {"paddings": [0, 2**40]})],
)
def huge_result_of(ops):
    return "export " + written("a.json", json.dumps(pir(*ops)))


@bad("20,000 nodes")
def countless_results():
    ops = _ints(0), ("split_with_num", [1, 2], {"num": 10**9})
    return "export " + written("a.json", json.dumps(pir(*ops, shape=[-1])))


@bad("limit of 4,294,967,296 elements", declared=([10**6, 10**6], ""), given=([-1, -1], "x=1000000,1000000"))
def huge_input(case):
    shape, given = case
    option = given and f" --input-shape {given}"
    return "export " + written("a.json", json.dumps(pir(("relu", [1], {}), shape=shape))) + option


@bad("corrupt")
def a_value_that_is_its_own_operand():
    return "export " + written("a.json", json.dumps(pir(("relu", [2], {}))))


# ONNX


def edited_onnx(edit):
    model = onnx.load(dense(Path("a.onnx")))
    edit(model)
    return "export " + written("a.onnx", model.SerializeToString())


def kept_outside(tensor, location, **place):
    onnx.external_data_helper.set_external_data(tensor, location, **place)
    tensor.ClearField("raw_data")


@bad("cycle")
def onnx_cycle():
    return edited_onnx(lambda model: model.graph.node[0].input.__setitem__(0, "y"))


@bad("nothing computes 'w'")
def onnx_without_a_weight():
    return edited_onnx(lambda model: model.graph.ClearField("initializer"))


@bad("has no values")
def onnx_weight_without_values():
    return edited_onnx(lambda model: model.graph.initializer[0].ClearField("raw_data"))


@bad("not a readable ONNX", huge=2**40, negative=-1)
def onnx_weight_of_size(size):
    return edited_onnx(lambda model: model.graph.initializer[0].dims.__setitem__(0, size))


@bad("outside its folder", up="../weights.bin", absolute=str(DIGITS / "calib.npy"), link="link.bin")
def external_data(location):
    Path("link.bin").symlink_to(DIGITS / "calib.npy")
    return edited_onnx(lambda model: kept_outside(model.graph.initializer[0], location))


@bad("cut short|shape needs", offset={"offset": 2**40}, length={"length": 8})
def external_data_with_wrong(place):
    written("w.bin", bytes(4096))
    return edited_onnx(lambda model: kept_outside(model.graph.initializer[0], "w.bin", **place))


def with_functions(*bodies):
    header = '<ir_version: 8, opset_import: ["": 17, "own": 1]> g (float[2] x) => (float[2] y) { y = own.f0(x) }'
    about = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    functions = (f"{about} f{index} (x) => (y) {{ {body} }}" for index, body in enumerate(bodies))
    return onnx.parser.parse_model(" ".join([header, *functions]))


@bad("outside its folder")
def external_data_in_a_function():
    model = with_functions("c = Constant<value = float[2] {1, 2}>() y = Add(x, c)")
    tensor = model.functions[0].node[0].attribute[0].t
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.ones(2, "float32")))
    kept_outside(tensor, "../weights.bin")
    return "export " + written("a.onnx", model.SerializeToString())


@bad(
    "limit of 500,000 nodes|cycle",
    doubling=[*(f"t = own.f{n}(x) y = own.f{n}(t)" for n in range(1, 41)), "y = Relu(x)"],
    recursive=["y = own.f0(x)"],
)
def functions(bodies):
    return "export " + written("a.onnx", with_functions(*bodies).SerializeToString())


@bad("limit of 268,435,456 elements", export="export", bench="bench", inspect="inspect")
def huge_onnx_result(command):
    text_model("a.onnx", "(float[1] x) => (float[n,m] y) { y = Expand(x, to) }", to=np.array([10**6, 10**6]))
    return f"{command} a.onnx"


@bad("not UTF-8")
def onnx_text():
    return "export " + written("a.onnx", dense(Path("a.onnx")).read_bytes().replace(b"Relu", b"R\xfflu"))


@bad("metadata is corrupt")
def onnx_metadata():
    entries = {"p2o_opt.version": "1", "p2o_opt.preprocessing": '{"multiple": 0}'}
    return edited_onnx(lambda model: onnx.helper.set_model_props(model, entries))


@bad("readable .ort")
def corrupt_ort():
    return "bench " + written("a.ort", b"\x14\0\0\0ORTM" + b"\xff" * 64)
