"""Profiles of earlier versions, as today's."""

from typing import Any

_TO_ACCURACY = {"judge": "measure", "max_loss": "max_loss", "error_budget": "error_budget"}
_GONE = ("align_channels", "fused_attention", "head_as_conv", "pixel_conv_as_gemm")  # passes


def from_version_1(table: dict[str, Any]) -> dict[str, Any]:
    """It had the accuracy keys in `[quantize]`, where some keys set others, and switches that gained nothing."""
    if isinstance(table.get("passes"), dict):
        table = table | {"passes": {name: on for name, on in table["passes"].items() if name not in _GONE}}
    if not isinstance(table.get("quantize"), dict):
        return table
    quantize = {key: value for key, value in table["quantize"].items() if key != "integer_attention"}
    accuracy = {new: quantize.pop(old) for old, new in _TO_ACCURACY.items() if old in quantize}
    if accuracy:
        accuracy.setdefault("measure", "task" if "max_loss" in accuracy else "error")
    if quantize.keys() & {"activations", "weight_bits"}:
        quantize.setdefault("trained_for_any_cpu", False)
    own = table.get("accuracy", {})
    return table | {"quantize": quantize, "accuracy": accuracy | own if isinstance(own, dict) else own}
