"""Write docs/operators.md from the registry of lowerings: `python scripts/operators_table.py`."""

# ruff: noqa: E501 (a row of a Markdown table is one line)

import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import p2o_opt.exporter.ops  # noqa: F401 (fills the registry)
from p2o_opt.exporter.registry import COMPLEX_LOWERINGS, LOWERINGS, TRANSLATIONS
from p2o_opt.exporter.unfuse import PLAIN

PAGE = Path(__file__).parent.parent / "docs/operators.md"

INTRODUCTION = """\
# Operators

The Paddle operators that p2o-opt converts. `python scripts/operators_table.py` writes this page from the registry.

An operator is listed under its name in Paddle 3's `.json` programs, beside the names that it has in `.pdmodel`
programs. One that Paddle 3 lacks has a name of p2o-opt's own in the first column. A form that works in place, such as
`relu_`, converts like the plain one. A model with any other operator is refused, and the message lists them all.

## Opsets and types

An operator that the chosen opset lacks is written with older ones. Where that cannot be done, the refusal names the
opset that it needs. A type for which ONNX or onnxruntime has no kernel is computed in a wider one.

A program that automatic mixed precision (AMP) saved in float16 or bfloat16 is converted to float32, and a note says so.
Its float16 inputs and outputs keep their type. `--precision fp16` gives a half-precision file again.

## Sequences with a LoD

A Fluid LoD tensor holds sequences of different lengths, with their rows one after the other. ONNX has no such type, so
a LoD input gets a second input for the lengths, if the program needs them. A note names it.

```python
words = np.int64([[4], [9], [2], [7], [7]])  # two sentences
session.run(None, {{"words": words, "words_lengths": np.int64([3, 2])}})
```

A second level is `words_outer_lengths`, which counts sentences in each paragraph. The outputs are Paddle's rows. For
their lengths too, such as the number of detections in each image, pass `--outputs NAME --outputs NAME_lengths`.

A LoD does not pass through a variable that a branch or a loop writes, so Fluid's `beam_search` is refused, and so is a
DynamicRNN over two levels.

## Complex numbers

A complex tensor is computed as two real ones. A complex input or output has a last axis of size 2, for its real and
imaginary parts. One cannot be the result of a branch or the variable of a loop. These operators take complex numbers:

{complex}

A Fourier transform of fixed length becomes matrix products, at any opset. A length that is known only at run time, or
that has a prime factor above 2,048, needs ONNX's DFT, which is slower, needs opset 17, and which few runtimes have.
`--input-shape` fixes a length.

## Non-maximum suppression

`multiclass_nms3` takes upright boxes, and polygons such as PP-YOLOE-R's rotated boxes. Polygons are compared in a Loop,
which is slower than ONNX's own operator. `matrix_nms` ranks only the boxes that pass its thresholds, and holds the
overlaps of 128 of them at a time, so its memory grows in line with their number.

## Programs that Paddle Inference has optimized

What `enable_save_optim_model` writes on a CPU converts, with or without oneDNN: an activation, a residual, a scale or a
reshape that a pass merged into an operator becomes its own node again. Programs that its int8, bfloat16, GPU or XPU
passes rewrote are refused. Convert the model from before those passes.

## Where results can differ from Paddle's

| Operators | Difference | Warns, and `--strict` refuses |
|---|---|---|
| Random operators, `multinomial`, `dropout` in training mode | The same distribution, but other numbers. Refused above opset 21, where onnxruntime has no kernel. | yes |
| `erf`, `gelu`, `atan2` and the inverse trigonometric and hyperbolic functions, on float64 | Computed in float32. | yes |
| `multiclass_nms3` on polygons | A polygon whose edges cross each other overlaps others differently. Rotated boxes and all other polygons agree. | no |
| `log_softmax`, cross entropy | Paddle's CPU kernel raises logits that lie more than 64 below the largest to that distance. The export does not. | no |
| `sum` and `prod` on int64 | onnxruntime rounds results beyond 2^53, and saturates where Paddle wraps. | no |
| `topk`, `kthvalue` | Among equal values, another index can be chosen. | no |
| `argmax`, `argmin`, `relu`, and Paddle 2's `maximum` and `minimum` | NaN is treated differently. | no |
| `sigmoid` | onnxruntime gives 0 from -20 down, so a logarithm after it is infinite. | no |
| Interpolation by a scale that is computed at run time, in a `.json` program | Sizes round as in Paddle 3.3. Earlier releases can be a pixel off at borderline sizes. | no |
| `trace` with `axis1` above `axis2`, in a `.json` program | As in Paddle 3.3. Paddle 3.0 sorts the axes. | no |
| `roi_align` of an empty box, an average of a window that lies wholly in the padding | NaN in one of the two, and a number in the other. | no |
| `mean` of no elements, `max` over a NaN | Paddle 3 gives NaN. onnxruntime gives 0 for the first, and can skip the NaN in the second. | no |
"""


def page() -> str:
    older = defaultdict(list)
    for name, translation in sorted(TRANSLATIONS.items()):
        older[PLAIN.get(translation.type, translation.type)].append(f"`{name}`")
    families = defaultdict(list)
    for name, lowering in sorted(LOWERINGS.items()):
        families[lowering.function.__module__].append(f"| `{name}` | {', '.join(older[name])} |\n")
    takes_complex = textwrap.fill(", ".join(f"`{name}`" for name in sorted(COMPLEX_LOWERINGS)) + ".", 120)
    sections = [INTRODUCTION.format(complex=takes_complex)]
    for module, rows in sorted(families.items()):
        title = module.rpartition(".")[2].replace("_", " ").capitalize()
        summary = (sys.modules[module].__doc__ or "").partition("\n")[0]
        sections.append(f"## {title}\n\n{summary}\n\n| Operator | In `.pdmodel` |\n|---|---|\n{''.join(rows)}")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
