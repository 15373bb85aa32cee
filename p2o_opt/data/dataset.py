"""The user's samples, split so that no figure is reported on samples that a choice was made on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from p2o_opt.data.samples import Sample, subsample

USUALLY_HELD_OUT = 24
_ENOUGH_TO_FIT = 72  # samples; more of them make the check surer, and the fit hardly better
_MOST_REPORTED = 256


@dataclass(frozen=True)
class Dataset:
    calib: Sequence[Sample] = ()
    data: Sequence[Sample] = ()

    @property
    def has_samples(self) -> bool:
        return bool(self.calib or self.data)

    @functools.cached_property
    def calibration(self) -> Sequence[Sample]:
        """What ranges and weights are fitted to, and what a search chooses on. `data` does not change it."""
        held_out = set(self._held_out)
        return [sample for sample in self.calib if sample not in held_out]

    @functools.cached_property
    def test(self) -> Sequence[Sample]:
        """What figures are reported on: `data`, less any that is in `calibration` too, or else the rest of `calib`."""
        seen = {_identity(sample) for sample in self.calibration}
        return (
            subsample([sample for sample in self.data if _identity(sample) not in seen], _MOST_REPORTED)
            or self._held_out
        )

    @functools.cached_property
    def unseen(self) -> Sequence[Sample]:
        """All of `data` that is not in `calib`."""
        seen = {_identity(sample) for sample in self.calib}
        return [sample for sample in self.data if _identity(sample) not in seen]

    @functools.cached_property
    def _held_out(self) -> Sequence[Sample]:
        """A quarter of a small set. Up to half of a large one, drawn by lot, since its classes may take turns."""
        count = min(len(self.calib) - _ENOUGH_TO_FIT, len(self.calib) // 2, _MOST_REPORTED)
        if count <= USUALLY_HELD_OUT:
            return self.calib[1::4]
        return [self.calib[index] for index in sorted(np.random.default_rng(0).permutation(len(self.calib))[:count])]


def _identity(sample: Sample) -> object:
    """The same for one sample of a file, by whichever path it was named."""
    return (sample.path.resolve(), str(sample).removeprefix(str(sample.path))) if sample.path else str(sample)
