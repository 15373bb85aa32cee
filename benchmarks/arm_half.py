"""Compare the error of an fp16 model for ARM as the host simulates it with its error on the emulator.

    python benchmarks/arm_half.py --arm-env DIR FLOAT.onnx FP16.onnx SAMPLE.npz...

The error is the relative root-mean-square of the first output, over all the samples. Where that is a classifier's
or a recognizer's, the samples whose classes or CTC text change are counted too.
"""

import argparse
from itertools import groupby
from pathlib import Path

import numpy as np
from arm_emulator import answers

from p2o_opt.runtime.session import Session


def on_host(model, samples):
    session = Session(model)
    return [session.run(dict(np.load(sample)))[session.names[0]] for sample in samples]


def error(results, wanted):
    got, want = np.concatenate(results, axis=None), np.concatenate(wanted, axis=None)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def changed(results, wanted):
    def read(scores):
        return [label for label, _ in groupby(scores.argmax(-1).ravel()) if label]

    return sum(read(got) != read(want) for got, want in zip(results, wanted, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("float32", type=Path)
    parser.add_argument("fp16", type=Path)
    parser.add_argument("samples", nargs="+", type=Path)
    parser.add_argument("--arm-env", required=True, help="the folder that arm_env.sh built")
    args = parser.parse_args()
    wanted = on_host(args.float32, args.samples)
    simulated, emulated = on_host(args.fp16, args.samples), answers(args.arm_env, args.fp16, args.samples)
    for name, results in {"simulated": simulated, "emulated": emulated}.items():
        classes = f", {changed(results, wanted)} of {len(wanted)} answers change" * np.allclose(wanted[0].sum(-1), 1)
        print(f"{args.fp16.name}, {name}: error {error(results, wanted):.2g}{classes}")


if __name__ == "__main__":
    main()
