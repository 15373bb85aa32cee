"""The user's samples, split so that no figure is reported on samples that a choice was made on."""

from collections.abc import Sequence
from dataclasses import dataclass

from p2o_opt.data.samples import Sample, spread

_MOST_HELD_OUT = 24  # and at most a quarter of the samples


@dataclass(frozen=True)
class Dataset:
    calib: Sequence[Sample] = ()
    data: Sequence[Sample] = ()

    @property
    def held_out(self) -> Sequence[Sample]:
        """What figures are reported on."""
        return spread(self.calib[1::4], _MOST_HELD_OUT)

    @property
    def calibration(self) -> Sequence[Sample]:
        """What ranges and weights are fitted to."""
        held_out = set(self.held_out)
        return [sample for sample in self.calib if sample not in held_out]
