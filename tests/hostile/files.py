"""Bad archives, samples, settings, bundles and saved benchmarks."""

import bz2
import gzip
import io
import json
import lzma
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from tests.boards import dense
from tests.hostile.models import pir
from tests.hostile.registry import LEGACY, LFS, PIR, bad, written
from tests.support import DIGITS

# Archives


def header(name, size=0, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def compressed_zeros(start, megabytes, codec=gzip):
    return codec.compress(start) + codec.compress(bytes(1 << 20)) * megabytes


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
    return f"{command} " + written("a.tgz", compressed_zeros(header("manifest.json", 4 << 30), 4096))


@bad(
    "a header claims",
    name=("a.tgz", gzip, tarfile.GNUTYPE_LONGNAME),
    pax=("a.tgz", gzip, tarfile.XHDTYPE),
    bz2=("a.tar", bz2, tarfile.XHDTYPE),
    xz=("a.tar", lzma, tarfile.XHDTYPE),
)
def tar_header_bomb(variant):
    name, codec, kind = variant
    return "export " + written(name, compressed_zeros(header("a", 3 << 30, kind), 3072, codec))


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


@bad("corrupt", bz2=bz2, xz=lzma)
def tar_with_a_changed_byte_in(codec):
    data = bytearray(codec.compress(model_tar()))
    data[len(data) // 2] ^= 1
    return "export " + written("a.tar", data)


def zipped(name, data, method=zipfile.ZIP_DEFLATED, **claims):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, data)
        for key, value in claims.items():
            setattr(archive.infolist()[0], key, value)
    return stream.getvalue()


def model_zip(method=zipfile.ZIP_DEFLATED):
    return zipped("model.pdmodel", (LEGACY / "model.pdmodel").read_bytes(), method)


@bad(
    "corrupt|which is the limit|web page",
    truncated=model_zip()[:-30],
    changed=model_zip(zipfile.ZIP_STORED).replace(b"feed", b"food"),
    bomb=zipped("model.pdmodel", b"", file_size=1 << 40),
    deep=zipped("a\\" * 40 + "model.pdmodel", b""),
    encrypted=zipped("model.pdmodel", b"a", flag_bits=1),
    html=b"<html></html>",
)
def model_in_a_zip(data):
    return "export " + written("a.zip", data)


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
    side="{type: Resize, target_size: [100000, 8], keep_ratio: false}",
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
