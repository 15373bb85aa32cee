"""From a PaddlePaddle inference model to a small, fast, verified ONNX model."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from p2o_opt.errors import Error

if TYPE_CHECKING:
    from p2o_opt.commands.load import load

__version__ = "0.1.0"

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it on import

# Imported on first use, so that `p2o-opt --help` does not wait for onnx.
_MODULES = {
    "export": "p2o_opt.commands.export",
    "inspect": "p2o_opt.commands.inspect",
    "verify": "p2o_opt.commands.verify",
    "evaluate": "p2o_opt.commands.evaluate",
    "bench": "p2o_opt.commands.bench",
    "package": "p2o_opt.commands.package",
    "load": "p2o_opt.commands.load",
    "run": "p2o_opt.commands.run",
}
__all__ = ["Error", "bench", "evaluate", "export", "inspect", "load", "package", "run", "verify"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
