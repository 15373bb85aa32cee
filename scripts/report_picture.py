"""Write docs/report.png: the top of a text recognizer's report. It needs playwright, Chromium and a quiet machine.

python scripts/report_picture.py PP-OCRv4_rec keys.txt

The samples are words of the licence, rendered small, blurred and noisy, so that the picture holds nobody's photos.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from playwright.sync_api import sync_playwright

import p2o_opt

ROOT = Path(__file__).resolve().parent.parent


def rendered(word: str, random: np.random.Generator) -> Image.Image:
    font = ImageFont.load_default(40)
    ground, ink = (tuple(random.integers(low, low + 100, 3).tolist()) for low in random.permutation([0, 155]))
    image = Image.new("RGB", (round(font.getlength(word)) + 24, 56), ground)
    ImageDraw.Draw(image).text((12, 2), word, ink, font)
    image = image.rotate(random.normal(0, 2), fillcolor=ground).filter(ImageFilter.GaussianBlur(random.uniform(0.5, 3)))
    small = np.asarray(ImageOps.scale(image, random.uniform(0.3, 0.65)))
    noisy = Image.fromarray((small + random.normal(0, 6, small.shape)).clip(0, 255).astype(np.uint8))
    return noisy.resize(image.size, Image.Resampling.BICUBIC)


def write_words(folder: Path, count: int, random: np.random.Generator) -> Path:
    """Returns the list of labels."""
    folder.mkdir()
    words = sorted(set(re.findall(r"\b[A-Za-z]{4,11}\b", (ROOT / "LICENSE").read_text(encoding="utf-8"))))
    lines = []
    for index, word in enumerate(random.choice(words, count).tolist()):
        rendered(word, random).save(folder / f"word_{index}.png")
        lines.append(f"word_{index}.png\t{word}\n")
    (labels := folder.with_suffix(".txt")).write_text("".join(lines), encoding="utf-8")
    return labels


def main(model: str, dictionary: str) -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        calib, data, bundle = (Path(scratch, name) for name in ("calib", "data", "bundle"))
        write_words(calib, 128, random)
        labels = write_words(data, 250, random)
        p2o_opt.package(model, bundle, preset="ppocr-rec", dictionary=dictionary, calib=calib, data=data, labels=labels)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1120, "height": 2000})
        page.goto((bundle / "report.html").as_uri())
        bottom = page.evaluate("document.querySelector('.grid > div:nth-child(4)').getBoundingClientRect().bottom")
        page.screenshot(path=ROOT / "docs/report.png", clip={"x": 0, "y": 0, "width": 1120, "height": bottom + 10})


if __name__ == "__main__":
    main(*sys.argv[1:])
