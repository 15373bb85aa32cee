"""A toolchain in a process of its own, which runs one model after another."""

import json
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent


class ToolchainError(Exception):
    """Holds what the toolchain printed."""


class Toolchain:
    def __init__(self, target: str, python: str) -> None:
        script = [HERE / "browser.py"] if target == "web" else [HERE / "toolchains.py", target]
        self.process = subprocess.Popen([python, *script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, folder: Path, feed: dict[str, np.ndarray], sizes: dict[str, int]) -> list[np.ndarray]:
        """The outputs of the folder's model.onnx. `sizes` has each output's name and number of elements."""
        np.savez(folder / "in.npz", **feed)
        (folder / "outputs.json").write_text(json.dumps(sizes))
        print(folder.resolve(), file=self.process.stdin, flush=True)
        status = self.process.stdout.readline()
        if not status:
            raise SystemExit("The toolchain does not start. Check --python.")
        if int(status):
            raise ToolchainError((folder / "log.txt").read_text(errors="replace"))
        return list(np.load(folder / "out.npz").values())

    def close(self) -> None:
        self.process.communicate()


def difference(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The largest gap, as a share of the output's largest magnitude, or of 1 if that is more."""
    if [got.size for got in outputs] != [want.size for want in expected]:
        return np.inf
    gaps = []
    for got, want in zip(outputs, expected, strict=True):
        got, want = got.astype(float).ravel(), want.astype(float).ravel()
        differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
        gaps.append(
            np.abs(got[differs] - want[differs]).max(initial=0) / np.abs(want[np.isfinite(want)]).max(initial=1)
        )
    return float(np.nan_to_num(np.max(gaps), nan=np.inf, posinf=np.inf))
