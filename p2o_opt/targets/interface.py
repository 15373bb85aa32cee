"""Changes to what a model takes and returns."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from p2o_opt.data.config import Preprocessing


def edit_interface(
    model: ir.Model,
    preprocessing: Preprocessing | None,
    *,
    cut_nms: bool = False,
    freeze: Mapping[str, Any] | None = None,
    rename: Mapping[str, str] | None = None,
    image_input: bool = False,
) -> Preprocessing | None:
    """Edit the baseline in place. Returns the preprocessing that is left for the caller of the model to do."""
    if cut_nms or freeze or rename or image_input:
        raise NotImplementedError
    return preprocessing
