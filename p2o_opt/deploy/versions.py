"""The versions of the tools that made a bundle."""

import contextlib
from importlib import metadata

import onnxruntime as ort

from p2o_opt import __version__


def tool_versions() -> dict[str, str]:
    versions = {"p2o-opt": __version__, "onnxruntime": ort.__version__}
    for name in ("numpy", "onnx", "onnx-ir", "onnxoptimizer", "onnxsim"):
        with contextlib.suppress(metadata.PackageNotFoundError):  # the last two have no wheel for some machines
            versions[name] = metadata.version(name)
    return versions
