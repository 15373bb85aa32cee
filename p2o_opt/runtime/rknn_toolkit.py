"""Builds an .rknn file and then runs its simulator. This is a program for the Python that has rknn-toolkit2.

    python rknn_toolkit.py PLATFORM

Its folder has source.onnx, and gets model.rknn. For each line on the standard input, it turns in.npz into out.npz.
It prints one line when the file is written, and one for each answer.
"""

import os
import sys


def main(platform: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the toolkit prints

    import numpy as np
    from rknn.api import RKNN

    toolkit = RKNN()
    toolkit.config(target_platform=platform)
    if toolkit.load_onnx("source.onnx") or toolkit.build(do_quantization=False):  # Q and DQ nodes bring the scales
        sys.exit("rknn-toolkit2 refuses the model")
    if toolkit.export_rknn("model.rknn") or toolkit.init_runtime():  # with no target, that starts the simulator
        sys.exit("rknn-toolkit2 cannot write or simulate the model")
    print("built", file=answers)
    for _ in sys.stdin:
        with np.load("in.npz") as arrays:
            inputs = list(arrays.values())
        np.savez("out.npz", *toolkit.inference(inputs, data_format=["nchw"] * len(inputs)))
        print("done", file=answers)


if __name__ == "__main__":
    main(sys.argv[1])
