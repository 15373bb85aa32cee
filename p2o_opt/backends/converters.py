"""Each engine's own converter, and then the engine on what that wrote. They print and may crash, so this is a program.

    python -m p2o_opt.backends.converters FILE

Its folder has source.onnx, FILE's description, and in0.npz and so on. It gets FILE, and out0.npz and so on.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from p2o_opt.inference.engines.native import FORMATS, EngineError, NativeEngine, description_file, digests

SOURCE = "source.onnx"
About = dict[str, Any]  # the description, to which a converter may add
Shapes = list[list[tuple[int, ...]]]  # for each feed, of each input
# ncnn would add up these layers' long sums in float16. This setting turns that off for one layer.
_LONG_SUMS, _NO_FP16_ARITHMETIC = ("InnerProduct", "Softmax"), "31=1"


def mnn(path: Path, about: About, shapes: Shapes) -> None:
    """The converter is called directly, since its wrapper `mnnconvert` uploads a log."""
    import _tools

    flags = ["--fp16"] if about["precision"] == "fp16" else ["--useGeluApproximation", "0"]
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", SOURCE, "--MNNModel", str(path), *flags])


def ncnn(path: Path, about: About, shapes: Shapes) -> None:
    """pnnx leaves open the sizes in which two examples differ. Its package needs PyTorch, but its program does not."""
    package = importlib.util.find_spec("pnnx")
    assert package and package.origin
    is_half = about["precision"] == "fp16"
    arguments = [f"fp16={is_half:d}", f"ncnnparam={path}", f"ncnnbin={path.with_suffix('.bin')}", "ncnnpy=usage.py"]
    for key, example in zip(("inputshape", "inputshape2"), _examples(about, shapes), strict=False):
        arguments.append(f"{key}={json.dumps(example, separators=(',', ':'))[1:-1]}")
    subprocess.run([Path(package.origin).with_name("pnnx.exe" if os.name == "nt" else "pnnx"), SOURCE, *arguments])
    usage = Path("usage.py").read_text(encoding="utf-8")
    found = re.findall(r"\b(in\d+|out\d+)\.numpy\((?:\), )?batch_index=(\d+)", usage)
    about["batch_axes"] = {name: int(axis) for name, axis in found}
    if is_half:
        lines = path.read_text(encoding="utf-8").splitlines()
        marked = [f"{line} {_NO_FP16_ARITHMETIC}" if line.split()[0] in _LONG_SUMS else line for line in lines]
        path.write_bytes("\n".join([*marked, ""]).encode())


def _examples(about: About, shapes: Shapes) -> list[list[list[int]]]:
    """The first feed's shapes and, if there are any, those that differ most from them. An open batch is 1."""
    ports = about["inputs"]
    options = [
        [
            [1, *shape[1:]] if port["shape"][:1] == [None] else list(shape)
            for port, shape in zip(ports, each, strict=True)
        ]
        for each in shapes
    ]
    sizes = [np.concatenate(option) for option in options]
    other = options[int(np.argmax([np.sum(each != sizes[0]) for each in sizes]))]
    return [options[0]] if other == options[0] else [options[0], other]


def openvino(path: Path, about: About, shapes: Shapes) -> None:
    from p2o_opt.inference.engines.openvino import openvino as ov  # without its telemetry

    ov.save_model(ov.Core().read_model(SOURCE), path, compress_to_fp16=about["precision"] == "fp16")


def main(path: Path) -> None:
    about = json.loads(description_file(path).read_bytes())
    names = [port["name"] for port in about["inputs"]]
    feeds: list[dict[str, np.ndarray]] = []
    while Path(f"in{len(feeds)}.npz").exists():
        feeds.append(dict(zip(names, np.load(f"in{len(feeds)}.npz").values(), strict=True)))
    convert = {"mnn": mnn, "ncnn": ncnn, "openvino": openvino}[FORMATS[path.suffix].engine]
    convert(path, about, [[x.shape for x in feed.values()] for feed in feeds])
    if not path.exists():
        raise EngineError("the converter wrote no file")
    about["sha256"] = digests(path)
    described = description_file(path)
    described.write_bytes(json.dumps(about | {"precision": "fp32"}).encode())  # the gate judges fp16's arithmetic
    engine = NativeEngine(path, threads=1)
    described.write_bytes(json.dumps(about | {"engine_version": engine.version}).encode())
    for index, feed in enumerate(feeds):
        np.savez(f"out{index}.npz", *engine.run(feed).values())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
