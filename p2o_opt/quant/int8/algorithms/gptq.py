"""GPTQ: weights are rounded one input at a time, and the later ones take up each error (Frantar et al., 2022)."""

import numpy as np

from p2o_opt.quant.int8.qdq import QuantizedLayer
from p2o_opt.quant.weights import QuantizedWeights, must_not_saturate, rounded

_BLOCK = 64  # inputs whose errors are passed on together


def gptq(made: QuantizedLayer, weights: np.ndarray, inverse: np.ndarray, bias: np.ndarray) -> QuantizedWeights:
    """`weights` are [groups, outputs, inputs], and `inverse` is that of each group's damped Gram matrix of inputs."""
    rows = weights.reshape(-1, weights.shape[2])
    scales = made.scales_for(rows, bias)
    order = np.argsort(np.einsum("gii->i", inverse), kind="stable")  # the inputs that vary most go first
    steps, least, most = (
        each.reshape(weights.shape).swapaxes(1, 2)[:, order].astype(np.float32, order="C")
        for each in (rows / scales[:, None], *_limits(made, rounded(rows, scales).rows))
    )
    whole = _round_in_turn(steps, least, most, np.linalg.cholesky(inverse[:, order][:, :, order]).astype(np.float32))
    return QuantizedWeights(whole[:, np.argsort(order)].swapaxes(1, 2).reshape(rows.shape), scales)


def _round_in_turn(steps: np.ndarray, least: np.ndarray, most: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """All but the Cholesky `factor`, which says how an error passes to later inputs, are [groups, inputs, outputs]."""
    errors = np.zeros_like(steps)
    for start in range(0, steps.shape[1], _BLOCK):
        block = slice(start, start + _BLOCK)
        steps[:, block] -= factor[:, block, :start] @ errors[:, :start]
        for index in range(steps.shape[1])[block]:
            value = steps[:, index] - (factor[:, index, None, start:index] @ errors[:, start:index])[:, 0]
            steps[:, index] = np.minimum(np.maximum(np.rint(value), least[:, index]), most[:, index])
            errors[:, index] = (value - steps[:, index]) / factor[:, index, index, None]
    return steps


def _limits(made: QuantizedLayer, rows: np.ndarray) -> np.ndarray:
    """The least and the most that each weight may become, such that no two of a sign add up to more than 128."""
    if not must_not_saturate(made.source, made.settings):
        return np.stack([np.full(rows.shape, -127), np.full(rows.shape, 127)])
    bounds = []
    for signed in (-rows, rows):
        top = signed.max(1, keepdims=True).clip(64, 127)
        bounds.append(np.where(np.arange(rows.shape[1]) == signed.argmax(1)[:, None], top, 128 - top))
    return np.stack([-bounds[0], bounds[1]])
