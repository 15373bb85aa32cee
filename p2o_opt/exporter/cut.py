"""A detector cut before its NMS, with the parameters that the application needs to do that step itself."""

from dataclasses import replace

import msgspec

from p2o_opt.errors import InputError, Unsupported
from p2o_opt.exporter.program import Block, Op, Program, Var
from p2o_opt.graph.nms import CUT_KEY

_COMMON = {"score_threshold": 0.0, "nms_top_k": -1, "keep_top_k": -1, "background_label": 0, "normalized": True}
# For each method, its parameters with Paddle's defaults.
_PARAMETERS = {
    "multiclass_nms": _COMMON | {"nms_threshold": 0.3, "nms_eta": 1.0},
    "matrix_nms": _COMMON | {"post_threshold": 0.0, "use_gaussian": False, "gaussian_sigma": 2.0},
}


def before_nms(program: Program) -> tuple[Program, dict[str, str]]:
    """The program that ends in `boxes` and `scores`, and the metadata that records its NMS.

    Outputs that do not come from the NMS are kept, after those two.
    """
    program = program.pruned()
    matches = [op for op in program.main.walk() if _method(op)]
    if not matches:
        raise InputError("The model has no NMS to cut. Leave out --cut-nms, or cut it elsewhere with --outputs.")
    nms, ops = matches[0], program.main.ops
    position = next((index for index, op in enumerate(ops) if op is nms), None)
    if len(matches) > 1 or position is None:
        raise Unsupported(
            f"--cut-nms needs one NMS outside any branch or loop, but the model has: "
            f"{', '.join(f'{op.type} ({op.place})' for op in matches)}. Cut it with --outputs."
        )
    boxes, scores, *_ = [*nms.inputs, None, None]
    if not (isinstance(boxes, Var) and isinstance(scores, Var) and len(scores.shape or ()) == 3):
        raise Unsupported(f"{nms.type} ({nms.place}) takes the boxes of a second stage. Cut the model with --outputs.")

    dependent, kept = {var.name for var in nms.writes()}, ops[:position]
    for op in ops[position + 1 :]:
        if any(var.name in dependent for var in op.reads()) or {boxes, scores} & set(op.writes()):
            dependent.update(var.name for var in op.writes())
        else:
            kept.append(op)
    others = [
        pair for pair in zip(program.output_names, program.main.outputs, strict=True) if pair[1].name not in dependent
    ]
    names, results = zip(("boxes", boxes), ("scores", scores), *others, strict=True)
    own_names = [var.name for var in results]
    cut = replace(program, main=Block(program.main.inputs, kept, list(results)), output_names=own_names).pruned(
        own_names
    )
    method = _method(nms)
    try:
        parameters = {name: type(usual)(nms.attrs.get(name, usual)) for name, usual in _PARAMETERS[method].items()}
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{nms.type} ({nms.place}) has a corrupt attribute. Export the model again.") from error
    return replace(cut, output_names=list(names)), {
        CUT_KEY: msgspec.json.encode({"method": method, **parameters}).decode()
    }


def _method(op: Op) -> str:
    return next((method for method in _PARAMETERS if method in op.type), "")
