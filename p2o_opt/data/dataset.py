"""The user's samples, split so that no figure is reported on samples that a choice was made on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from p2o_opt.data.samples import Sample, subsample

USUALLY_HELD_OUT = 24  # or an eighth of the samples if that is more, and never over a quarter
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

    @property
    def _held_out(self) -> Sequence[Sample]:
        return subsample(self.calib[1::4], min(max(USUALLY_HELD_OUT, len(self.calib) // 8), _MOST_REPORTED))


def _identity(sample: Sample) -> object:
    """The same for one sample of a file, by whichever path it was named."""
    return (sample.path.resolve(), str(sample).removeprefix(str(sample.path))) if sample.path else str(sample)
