"""Record cases: tiny Paddle programs, each with inputs and the outputs that Paddle computes for them.

Run it from the repository's root, once under Paddle 3 (which writes `pir_NAME`) and once under Paddle 2.6 (which
writes `legacy_NAME`). Neither needs p2o_opt. The cases of tests/recipes/FAMILY.py go to tests/cases/FAMILY/:

    python -m tests.recipes.record FAMILY [FAMILY ...] [--only GLOB]

A recipe is a function that builds a static program from its inputs. Pack an operator's variants into one recipe, as a
list of outputs:

    @case(x=[floats(2, 3), floats(5, 3)], y=ints(3))
    def add_kinds(x, y):
        return [x + 1, x + y.astype("float32") * weight(floats(3))]

    @case(x=floats(2, 3), only="legacy", rules={"atol": 1e-6})
    def old_relu6(x):
        return raw("relu6", {"X": x}, threshold=4.0)

- An input is an array, or a list with one array for each sample. A size that differs between samples is dynamic.
  `dynamic={"x": [0, 2]}` frees other axes too.
- `only` is "pir" or "legacy". Within a recipe, `PIR` says which is being recorded. "legacy3" is a `.pdmodel` from
  Paddle 3, which it writes under FLAGS_enable_pir_api=0.
- `optimized` is "plain" or "onednn". The case is then the program that Paddle Inference saves after those CPU passes,
  with the outputs of the program before them.
- `lod(array, lengths)` is a LoD input. Its sample holds the lengths too, under the name that p2o-opt gives them.
- `rules` becomes case.json (see `assert_close` in tests/support.py).
- `raw` appends a legacy operator with exactly the attributes given, and `weight` makes a stored parameter.
  Layers of `paddle.nn` work too. In Paddle 3, `paddle._C_ops` reaches operators and attributes that the API hides.
- `floats`, `ints` and `bools` are seeded by their arguments, so that one recipe does not disturb another.
"""

import argparse
import fnmatch
import importlib
import json
import shutil
import sys
import traceback
import zlib
from pathlib import Path

import numpy as np
import paddle

PADDLE_3 = int(paddle.__version__.split(".")[0]) >= 3
PIR = PADDLE_3 and paddle.framework.use_pir_api()
FORMAT = "pir" if PIR else "legacy3" if PADDLE_3 else "legacy"
CASES = Path(__file__).parent.parent / "cases"


def _generator(*arguments):
    return np.random.default_rng(zlib.crc32(repr(arguments).encode()))


def floats(*shape, low=-2.0, high=2.0, dtype="float32", seed=0):
    """Give two inputs of one shape different seeds."""
    return np.asarray(_generator(shape, low, high, seed).uniform(low, high, shape), dtype)


def ints(*shape, low=-9, high=10, dtype="int64", seed=0):
    """`high` is excluded."""
    return np.asarray(_generator(shape, low, high, seed).integers(low, high, shape), dtype)


def bools(*shape, seed=0):
    return ints(*shape, low=0, high=2, dtype="bool", seed=seed)


class Packed(np.ndarray):
    """An array with the lengths of its sequences, for each level."""

    levels = ()


def lod(array, *levels):
    packed = array.view(Packed)
    packed.levels = list(levels)
    return packed


def _levels(array):
    return getattr(array, "levels", ())


def _fed(array):
    if not _levels(array):
        return array.copy()
    return paddle.base.create_lod_tensor(np.array(array), array.levels, paddle.CPUPlace())


def weight(array):
    initializer = paddle.nn.initializer.Assign(array)
    return paddle.create_parameter(list(array.shape), str(array.dtype), default_initializer=initializer)


def raw(op_type, inputs, outputs=None, /, **attrs):
    """A legacy operator. `outputs` maps slots to a dtype or a list of them; the default is {"Out": "float32"}.

    Returns the one output, or a list with an entry for each slot.
    """
    block = paddle.static.default_main_program().current_block()

    def variable(dtype):
        if isinstance(dtype, list):
            return [variable(item) for item in dtype]
        return block.create_var(name=paddle.utils.unique_name.generate(op_type), dtype=dtype)

    results = {slot: variable(dtype) for slot, dtype in (outputs or {"Out": "float32"}).items()}
    block.append_op(type=op_type, inputs=inputs, outputs=results, attrs=attrs)
    return next(iter(results.values())) if len(results) == 1 else list(results.values())


def case(*, only=None, rules=None, dynamic=None, optimized=None, **inputs):
    """Mark a function as a recipe. Its parameters are the inputs."""

    def mark(build):
        if only == FORMAT or (only is None and FORMAT != "legacy3"):
            build.recipe = (inputs, dynamic or {}, rules, optimized)
        return build

    return mark


def _samples(inputs):
    count = max((len(arrays) for arrays in inputs.values() if isinstance(arrays, list)), default=1)
    return [
        {name: np.asanyarray(arrays[index] if isinstance(arrays, list) else arrays) for name, arrays in inputs.items()}
        for index in range(count)
    ]


def _placeholder(name, arrays, free):
    sizes = zip(*(array.shape for array in arrays), strict=True)
    shape = [seen[0] if len(set(seen)) == 1 and axis not in free else -1 for axis, seen in enumerate(sizes)]
    if levels := len(_levels(arrays[0])):
        return paddle.static.data(name, [-1, *shape[1:]], str(arrays[0].dtype), lod_level=levels)
    return paddle.static.data(name, shape, str(arrays[0].dtype))


def _save(build, samples, dynamic, prefix, executor):
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.utils.unique_name.guard(), paddle.static.program_guard(main, startup):
        feeds = {name: _placeholder(name, [s[name] for s in samples], dynamic.get(name, ())) for name in samples[0]}
        results = build(**feeds)
        executor.run(startup)
        results = list(results) if isinstance(results, list | tuple) else [results]
        clips = PIR or all(op.type != "gru" for op in main.global_block().ops)  # it cannot run without its extras
        paddle.static.save_inference_model(prefix, [*feeds.values()], results, executor, program=main, clip_extra=clips)


def _shrink(path):
    """Drop the Python stack that Paddle 2 stores with each operator: it is large, and names this machine's paths."""
    from paddle.base.proto import framework_pb2

    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    program.ClearField("op_version_map")
    for op in (op for block in program.blocks for op in block.ops):
        for attr in [attr for attr in op.attrs if attr.name in ("op_callstack", "op_namescope", "op_device")]:
            op.attrs.remove(attr)
    path.write_bytes(program.SerializeToString())


def _optimize(folder, passes):
    program, weights = folder / ("model.json" if PIR else "model.pdmodel"), folder / "model.pdiparams"
    config = paddle.inference.Config(str(program), str(weights))
    config.disable_glog_info()
    if passes == "onednn":
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    config.enable_save_optim_model(True)
    paddle.inference.create_predictor(config)
    for path in (program, weights):
        next(folder.glob(f"*_optimized{path.suffix}")).replace(path)


def record(build, folder):
    """The outputs are those of the saved program, loaded again."""
    inputs, dynamic, rules, optimized = build.recipe
    samples, prefix, executor = _samples(inputs), str(folder / "model"), paddle.static.Executor(paddle.CPUPlace())
    paddle.seed(0)
    np.random.seed(0)
    folder.mkdir(parents=True)
    with paddle.static.scope_guard(paddle.static.Scope()):
        _save(build, samples, dynamic, prefix, executor)
        program, names, fetches = paddle.static.load_inference_model(prefix, executor)
        for index, sample in enumerate(samples):
            arrays = {f"in:{name}": sample[name] for name in names}
            for name in names:
                for suffix, lengths in zip(("lengths", "outer_lengths"), _levels(sample[name])[::-1], strict=False):
                    arrays[f"in:{name}_{suffix}"] = np.int64(lengths)
            outputs = executor.run(program, {name: _fed(sample[name]) for name in names}, fetches, return_numpy=False)
            arrays |= {f"out:{position}": np.array(output) for position, output in enumerate(outputs)}
            np.savez_compressed(folder / f"sample{index}.npz", **arrays)
    if optimized:
        _optimize(folder, optimized)
    if not PIR:
        _shrink(folder / "model.pdmodel")
    if rules:
        (folder / "case.json").write_text(json.dumps(rules) + "\n", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="+", metavar="FAMILY")
    parser.add_argument("--only", default="*", metavar="GLOB", help="the recipes to record")
    options, failed = parser.parse_args(), []
    paddle.enable_static()
    for family in options.families:
        for name, build in list(vars(importlib.import_module(f"tests.recipes.{family}")).items()):
            if hasattr(build, "recipe") and fnmatch.fnmatch(name, options.only):
                folder = CASES / family / f"{FORMAT}_{name}"
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    record(build, folder)
                except Exception:  # Paddle raises every kind; the other recipes are still worth recording
                    traceback.print_exc(limit=8)
                    shutil.rmtree(folder)
                    failed.append(name)
    sys.exit(f"Not recorded: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
