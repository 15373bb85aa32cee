"""Bad files. Each function writes one in the current folder, and returns the command line that must refuse it."""

import functools
import gzip
import io
import json
import pickle
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from p2o_opt.exporter.framework import ProgramDesc
from tests.boards import dense, text_model
from tests.support import CASES, DIGITS

LEGACY, PIR = CASES / "ops/legacy_batch_norm_nchw", CASES / "ops/pir_batch_norm_nchw"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n"
BAD = {}  # by name: the function, and a pattern that the message must match


def bad(message, **variants):
    """Register the function, or each variant of it with its argument."""

    def register(write):
        for name, argument in variants.items():
            BAD[f"{write.__name__}-{name}"] = functools.partial(write, argument), message
        if not variants:
            BAD[write.__name__] = write, message
        return write

    return register


def written(name, data):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def sparse(name, size):
    with Path(name).open("wb") as file:
        file.truncate(size)
    return name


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


# Archives


def header(name, size=0, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def gzipped_zeros(start, megabytes):
    return gzip.compress(start) + gzip.compress(bytes(1 << 20)) * megabytes


@bad("outside the destination")
def tar_escape():
    return "export " + written("a.tar", header("../escaped.pdmodel") + bytes(1024))


@bad("holds no Paddle program")
def tar_link():
    member = tarfile.TarInfo("model.pdmodel")
    member.type, member.linkname = tarfile.SYMTYPE, str(LEGACY / "model.pdmodel")
    return "export " + written("a.tar", member.tobuf() + bytes(1024))


@bad("which is the limit", export="export", verify="verify")
def tar_bomb(command):
    return f"{command} " + written("a.tgz", gzipped_zeros(header("manifest.json", 4 << 30), 4096))


@bad("a header claims", name=tarfile.GNUTYPE_LONGNAME, pax=tarfile.XHDTYPE)
def tar_header_bomb(kind):
    return "export " + written("a.tgz", gzipped_zeros(header("a", 3 << 30, kind), 3072))


@bad("corrupt")
def tar_negative_size():
    return "export " + written("a.tar", header("a") + header("b", -512) + bytes(1024))


@bad("100,000 files")
def tar_of_countless_files():
    return "export " + written("a.tgz", gzip.compress(header("a") * 1000) * 101)


@bad("32 deep")
def tar_of_deep_folders():
    return "export " + written("a.tar", header("a/" * 1500 + "b") + bytes(1024))


@bad("is refused")
def tar_with_a_file_as_a_folder():
    return "export " + written("a.tar", header("a") + header("a/b") + bytes(1024))


def model_tar(model=DIGITS / "model"):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as tar:
        tar.add(model, "model")
    return stream.getvalue()


@bad("corrupt")
def truncated_tar():
    return "export " + written("a.tgz", gzip.compress(model_tar())[:-2000])


@bad("CRC")
def tar_with_a_changed_weight():
    data = bytearray(gzip.compress(model_tar(), 0))
    data[data.index((DIGITS / "model/inference.pdiparams").read_bytes()[100:132])] ^= 1
    return "export " + written("a.tar.gz", data)


# Samples and settings

DIGITS_WITH = "export model --profile none --mean 0 --data "


def with_data(name, data):
    shutil.copytree(DIGITS / "model", "model")
    return DIGITS_WITH + written(name, data)


def npy(shape, dtype="<f4", size=256):
    np.lib.format.write_array_header_1_0(
        stream := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    return stream.getvalue() + bytes(size)


def zipped(name, data, method=zipfile.ZIP_DEFLATED, **claims):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, data)
        for key, value in claims.items():
            setattr(archive.infolist()[0], key, value)
    return stream.getvalue()


@bad(
    "not a readable file of numeric arrays",
    huge=npy((10**6, 10**6)),
    negative=npy((-1, 1, 8, 8)),
    pickled=npy((1,), "|O"),
    lfs=LFS,
    huge_member=zipped("image.npy", npy((10**6, 10**6))),
    encrypted=zipped("image.npy", npy((1, 1, 8, 8)), flag_bits=1),
    bzip2=zipped("image.npy", npy((1, 1, 8, 8)), zipfile.ZIP_BZIP2),
    truncated=zipped("image.npy", npy((1, 1, 8, 8)))[:-30],
)
def arrays(data):
    return with_data("a.npz" if data.startswith(b"PK") else "a.npy", data)


@bad("which is the limit", bomb=zipped("image.npy", b"", file_size=3 << 30), rows=npy((10**15, 1, 0, 8)))
def arrays_past_the_limit(data):
    return with_data("a.npz" if data.startswith(b"PK") else "a.npy", data)


def png(width, height):
    """One that claims this size."""
    Image.new("L", (8, 8)).save(stream := io.BytesIO(), "PNG")
    data = bytearray(stream.getvalue())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@bad("not a readable image", bomb=png(10**5, 10**5), truncated=png(8, 8)[:45], html=b"<html></html>")
def image(data):
    return with_data("a.png", data)


def with_yaml(text):
    Path("model").mkdir()
    written("model/a.json", json.dumps(pir(("relu", [1], {}), shape=[-1, 3, -1, -1])))
    written("model/inference.yml", text)
    return "export model --data " + written("a.png", png(8, 8))


_STEP = "{" + ", ".join(f"step{n}: {{}}" for n in range(2000)) + "}"
_LAUGHS = "a0: &a0 [a]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))


@bad(
    r"inference\.yml",
    broken="a: [",
    deep="[" * 100_000,
    cycle="Preprocess: &a [*a]",
    laughs=_LAUGHS + "label_list: *a29",
    repeated_steps=f"a: &a {_STEP}\nPreProcess: {{transform_ops: [{'*a, ' * 2000}]}}",
    utf16="a: b".encode("utf-16"),
    zero_std="Preprocess: [{type: Normalize, std: [0]}]",
)
def yaml(text):
    return with_yaml(text)


@bad("1,000,000 items")
def yaml_of_countless_items():
    return with_yaml("[" + "a," * 3_900_000 + "]")


@bad(
    "would be resized",
    side="{type: Resize, target_size: [100000, 8]}",
    area="{type: Resize, target_size: [16000, 16000]}",
    stride="{type: PadStride, stride: 1000000}",
)
def yaml_with_a_huge(step):
    return with_yaml(f"Preprocess: [{step}]")


@bad(
    r"a\.toml",
    broken="opset = ",
    deep="a = " + "[" * 100_000,
    cycle='extends = "a.toml"',
    wrong_type='opset = "new"',
    binary=b"\xff\xfe\0",
)
def profile(text):
    shutil.copytree(PIR, "model")
    return "export model --profile " + written("a.toml", text)


# Bundles and saved benchmarks

_MANIFEST = '{"format": "p2o-opt-bundle", "version": 1, "tools": {}, "models": [], "files": {}}'


@bad("manifest.json is changed", truncated=_MANIFEST[:-9], deep=_MANIFEST[:-3] + '{"a":' * 100_000)
def bundle_manifest(text):
    Path("bundle").mkdir()
    written("bundle/manifest.json", text)
    return "verify bundle"


@bad(
    "not a whole archive|which is the limit|Do not unpack",
    truncated=zipped("manifest.json", _MANIFEST)[:-30],
    bomb=zipped("manifest.json", _MANIFEST, file_size=1 << 40),
    lzma=zipped("manifest.json", _MANIFEST, zipfile.ZIP_LZMA),
    escape=zipped("../manifest.json", _MANIFEST),
)
def bundle_zip(data):
    return "verify " + written("a.zip", data)


_SYSTEM = '"system": {"os": "", "machine": "", "cores": 1, "python": "", "onnxruntime": ""}'


@bad(
    "not a saved benchmark|not a version 1",
    truncated='{"device": ',
    deep='{"a":' * 100_000,
    html="<html></html>",
    newer='{"version": 2}',
    wrong_type=f'{{"device": "", {_SYSTEM}, "results": [1], "regressions": [], "warnings": []}}',
)
def saved_benchmark(text):
    return f"bench {dense(Path('a.onnx'))} --runs 1 --compare " + written("a.json", text)
