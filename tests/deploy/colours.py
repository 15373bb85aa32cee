"""An OCR chain for a script whose letters are squares of colour on white: r, g and b. Every word starts with r."""

import cv2
import numpy as np

from tests.boards import text_model

INK = {"r": (0, 0, 255), "g": (0, 255, 0), "b": (255, 0, 0)}  # BGR


def write_models(folder):
    """det, cls and rec, each a model.onnx with no YAML in a folder of its name; and the dictionary, keys.txt."""
    for name in ("det", "cls", "rec"):
        (folder / name).mkdir(parents=True)
    text_model(
        folder / "det/model.onnx",
        """(float[n,3,h,w] x) => (float[n,1,h,w] y) {
        a = Conv<strides=[2,2]>(x, w, b)  m = MaxPool<kernel_shape=[1,25], pads=[0,12,0,12]>(a)
        u = ConvTranspose<strides=[2,2]>(m, up)  y = Sigmoid(u) }""",
        w=np.full((1, 3, 2, 2), -0.5, "f"),
        b=np.float32([6]),
        up=np.ones((1, 1, 2, 2), "f"),
    )
    start = np.zeros((2, 3, 48, 192), "f")
    start[0, 2, :, :72], start[1, 0, :, :72] = 0.02, 0.02  # red near the left is upright, and blue is upside down
    text_model(
        folder / "cls/model.onnx",
        "(float[n,3,48,192] x) => (float[n,2] y) { a = Conv(x, w)  f = Flatten(a)  y = Softmax(f) }",
        w=start,
    )
    letters = np.float32([[0, 0, 0], [-1, -1, 1], [-1, 1, -1], [1, -1, -1]])  # the blank, r, g and b
    weight = np.zeros((4, 3, 48, 4), "f")
    weight[:, :, 22:26] = letters[:, :, None, None] / 4
    text_model(
        folder / "rec/model.onnx",
        """(float[n,3,48,w] x) => (float[n,t,4] y) {
        a = Conv<strides=[48,4]>(x, k, b)  s = Squeeze(a, two)  t = Transpose<perm=[0,2,1]>(s)  y = Softmax(t) }""",
        k=weight,
        b=np.float32([6, 0, 0, 0]),
        two=np.int64([2]),
    )
    (folder / "keys.txt").write_text("r\ng\nb\n", encoding="utf-8")
    return [folder / name / "model.onnx" for name in ("det", "cls", "rec")]


def write_page(path, words, height=160):
    """A word to a line. One that is given backwards is upside down."""
    page = np.full((height, 256, 3), 255, "uint8")
    for line, word in enumerate(words):
        for place, letter in enumerate(word):
            page[30 + 70 * line : 54 + 70 * line, 50 + 36 * place : 78 + 36 * place] = INK[letter]
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), page)
    return path
