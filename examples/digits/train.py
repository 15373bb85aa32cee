"""Train the example model, and write it here with its samples. Needs `pip install paddlepaddle scikit-learn`."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from PIL import Image
from sklearn.datasets import load_digits

HERE = Path(__file__).parent


def layer(before, after, kernel, stride=1, groups=1):
    conv = nn.Conv2D(before, after, kernel, stride, kernel // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(after), nn.Hardswish())


class SqueezeExcite(nn.Layer):
    def __init__(self, channels):
        super().__init__()
        squeeze, excite = nn.Conv2D(channels, channels // 4, 1), nn.Conv2D(channels // 4, channels, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), squeeze, nn.ReLU(), excite, nn.Hardsigmoid())

    def forward(self, x):
        return x * self.gate(x)


def main():
    paddle.seed(0)
    random = np.random.default_rng(0)
    digits = load_digits()
    order = random.permutation(len(digits.images))
    images, labels = (digits.images[order, None] / 16).astype("float32"), digits.target[order]
    train, test = slice(0, 1400), slice(1400, None)

    net = nn.Sequential(
        layer(1, 32, 3),
        layer(32, 32, 3, groups=32),
        layer(32, 64, 1),
        layer(64, 64, 3, stride=2, groups=64),
        SqueezeExcite(64),
        layer(64, 128, 1),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.01, 12)
    optimizer = paddle.optimizer.AdamW(schedule, parameters=net.parameters())
    for _ in range(12):
        for batch in random.permutation(train.stop).reshape(-1, 50):
            loss = nn.functional.cross_entropy(net(paddle.to_tensor(images[batch])), paddle.to_tensor(labels[batch]))
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
        schedule.step()

    model = nn.Sequential(net, nn.Softmax())
    model.eval()
    answers = model(paddle.to_tensor(images[test])).numpy()
    print(f"test accuracy {np.mean(answers.argmax(1) == labels[test]):.1%}")
    image = paddle.static.InputSpec([None, 1, 8, 8], name="image")
    paddle.jit.save(model, str(HERE / "model/inference"), input_spec=[image])
    (HERE / "model/inference.pdiparams.info").unlink(missing_ok=True)
    np.save(HERE / "calib.npy", images[:128])
    np.savez_compressed(HERE / "test.npz", image=images[test], label=labels[test], paddle_output=answers)
    seven = np.round(255 * images[test][labels[test] == 7][0, 0]).astype("uint8")
    Image.fromarray(seven).resize((64, 64), Image.Resampling.NEAREST).save(HERE / "seven.png")


if __name__ == "__main__":
    main()
