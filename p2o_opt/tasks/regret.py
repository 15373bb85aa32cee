"""What a changed choice costs, when the float model's probabilities stand in for the missing labels."""

import numpy as np

_ALTERNATIVES = 8  # the likeliest ones of each model; the others never win
_NEIGHBOURS = np.random.default_rng(0).normal(scale=0.5**0.5, size=(512, 2 * _ALTERNATIVES))
_LEAST = 1e-4  # smaller probabilities are alike to `divergence`, since a quantized output rounds them to 0


def regret(reference: np.ndarray, candidate: np.ndarray) -> float:
    """The probability of the reference's best alternative, less that which it gives the candidate's best.

    Taken as it is, that is 0 for most samples and large for a few, so its mean needs hundreds of them. So it is
    averaged over imagined neighbours of the sample, on which the candidate makes the same error, but whose log odds
    are off by a standard normal amount: a smoothed bootstrap. That keeps the mean and halves the margin.
    """
    likely = np.union1d(_best(reference), _best(candidate))
    shifts = np.exp(_NEIGHBOURS[:, : len(likely)])
    truth, chosen = reference[likely] * shifts, (candidate[likely] * shifts).argmax(axis=1)
    missed = truth.max(axis=1) - truth[np.arange(len(truth)), chosen]
    return float(reference[likely].sum() * np.mean(missed / np.maximum(truth.sum(axis=1), 1e-30)))


def binary_regret(reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """`regret` for each of many choices between yes and no, given the probabilities of yes."""
    p, q = reference.clip(0, 1), candidate.clip(0, 1)
    shifts = np.exp(_NEIGHBOURS[:, :1] - _NEIGHBOURS[:, 1:2])
    truth = p * shifts / (p * shifts + 1 - p)
    changed = (truth > 0.5) != (q * shifts > 1 - q)
    return np.mean(np.abs(2 * truth - 1) * changed, axis=0)


def divergence(reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """For each row of probabilities, a smooth distance that grows as the square of a small error.

    It is the squared Hellinger distance, which is half the KL divergence for a small error and bounded for a large
    one. It is taken over the reference's likeliest classes at a temperature of 2, so that sure rows count too.
    """
    likely = _best(reference)
    softened = [np.sqrt(np.take_along_axis(each, likely, axis=-1).clip(_LEAST)) for each in (reference, candidate)]
    p, q = (each / each.sum(axis=-1, keepdims=True) for each in softened)
    return np.square(np.sqrt(p) - np.sqrt(q)).sum(axis=-1)


def _best(rows: np.ndarray) -> np.ndarray:
    count = min(_ALTERNATIVES, rows.shape[-1])
    return np.argpartition(rows, -count, axis=-1)[..., -count:]
