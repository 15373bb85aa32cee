"""Fluid's operators on LoD tensors."""

import numpy as np
import paddle
from paddle.base.core import VarDesc
from paddle.static.nn.control_flow import While

from tests.recipes.detection import boxes_of
from tests.recipes.record import case, floats, ints, lod, raw, weight

_LENGTHS = [[3, 1, 4], [5]]
_WITH_EMPTY = [[2, 0, 5, 1], [4]]


def _rows(width, batches=_LENGTHS, seed=0):
    return [lod(floats(sum(lengths), width, seed=seed), lengths) for lengths in batches]


def _tokens(high, batches=_LENGTHS):
    return [lod(ints(sum(lengths), 1, low=0, high=high), lengths) for lengths in batches]


def _each(width, seed=0):
    return [floats(len(lengths), width, seed=seed) for lengths in _LENGTHS]


def _fc(x, columns, seed=0):
    product = raw("mul", {"X": x, "Y": weight(floats(x.shape[1], columns, seed=seed) / 2)})
    return raw("elementwise_add", {"X": product, "Y": weight(floats(columns, seed=seed))}, axis=1)


def _pool(x, kind="SUM", **attrs):
    outputs = {"Out": "float32", "MaxIndex": "int32"}
    return raw("sequence_pool", {"X": x}, outputs, pooltype=kind, is_test=True, **attrs)[0]


def _lstm(x, seed=0, state=None, **attrs):
    bias = floats(1, 21 if attrs.get("use_peepholes", True) else 12, seed=seed)
    inputs = {"Input": x, "Weight": weight(floats(3, 12, seed=seed) / 2), "Bias": weight(bias)} | (state or {})
    outputs = dict.fromkeys(("Hidden", "Cell", "BatchGate", "BatchCellPreAct"), "float32")
    return raw("lstm", inputs, outputs, **attrs)[:2]


def _gru(x, seed=0, state=None, **attrs):
    inputs = {"Input": x, "Weight": weight(floats(3, 9, seed=seed) / 2), "Bias": weight(floats(1, 9, seed=seed))}
    outputs = dict.fromkeys(("Hidden", "BatchGate", "BatchResetHiddenPrev", "BatchHidden"), "float32")
    return raw("gru", inputs | (state or {}), outputs, is_test=True, **attrs)[0]


@case(x=_rows(2, _WITH_EMPTY), y=_rows(2, [[1, 2, 2, 3], [2]], seed=1), only="legacy")
def pooling_and_padding(x, y):
    padded, lengths = raw(
        "sequence_pad", {"X": x, "PadValue": weight(floats(1))}, {"Out": "float32", "Length": "int64"}
    )
    pads = {"X": y, "PadValue": weight(floats(2))}
    joined = raw("sequence_concat", {"X": [x, y]})
    return [
        *(_pool(x, kind, pad_value=0.5) for kind in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")),
        *(padded, lengths, raw("sequence_pad", pads, {"Out": "float32", "Length": "int64"}, padded_length=6)[0]),
        *(raw("sequence_unpad", {"X": each, "Length": lengths}) for each in (padded, padded[:, :, 0])),
        *(joined, _pool(joined), _pool(paddle.concat([x, y])), raw("sequence_reverse", {"X": x}, {"Y": "float32"})),
        _pool(raw("sequence_reshape", {"X": x}, new_dim=1)),
        raw("sequence_softmax", {"X": _fc(y, 1)}),
        raw("fill_constant_batch_size_like", {"Input": x}, shape=[-1, 2], value=1.0, dtype=5),
    ]


@case(x=_rows(4), y=_rows(1, [[2, 0, 3], [2]]), each=_each(4), tokens=_tokens(4), only="legacy")
def expanding_and_filtering(x, y, each, tokens):
    first = (paddle.zeros_like(each[:, :1])).astype("int64")
    erased = raw("sequence_erase", {"X": tokens}, {"Out": "int64"}, tokens=[1, 3])
    offsets = paddle.concat([paddle.to_tensor([0, 1], "int32"), paddle.shape(x)[:1]])
    return [
        *(raw("sequence_expand", {"X": each, "Y": y}), _pool(raw("sequence_expand", {"X": x, "Y": y}, ref_level=0))),
        _pool(raw("sequence_expand_as", {"X": each, "Y": x})),
        raw("sequence_slice", {"X": x, "Offset": first, "Length": first + 1}),
        raw("sequence_scatter", {"X": each, "Ids": tokens, "Updates": _fc(x, 1)}),
        raw("sequence_enumerate", {"X": tokens}, {"Out": "int64"}, win_size=3, pad_value=7),
        *(erased, _pool(erased.astype("float32"))),
        raw("sequence_conv", {"X": x, "Filter": weight(floats(12, 2))}, contextLength=3, contextStart=-1),
        *(raw("row_conv", {"X": rows, "Filter": weight(floats(3, 4))}) for rows in (x, each.unsqueeze(0))),
        *(raw("add_position_encoding", {"X": rows}, alpha=0.5, beta=2.0) for rows in (x, each.unsqueeze(0))),
        _pool(raw("lod_reset", {"X": x, "Y": offsets})),
        _pool(raw("lod_reset", {"X": paddle.flip(x, 0), "Y": tokens})),
        _pool(raw("lod_reset", {"X": weight(floats(5, 2))}, target_lod=[0, 2, 5])),
    ]


@case(x=[lod(floats(9, 2), [2, 1], [3, 2, 4]), lod(floats(3, 2), [1], [3])], only="legacy")
def two_levels(x):
    paragraphs = _pool(_pool(x, "MAX"), "AVERAGE")
    return [paragraphs, raw("sequence_expand", {"X": paragraphs, "Y": x}, ref_level=0)]


@case(x=_rows(2), h=_each(3), c=_each(3, seed=1), only="legacy")
def recurrent_layers(x, h, c):
    unit = {"Input": _fc(h, 9), "HiddenPrev": c, "Weight": weight(floats(3, 9)), "Bias": weight(floats(1, 9))}
    results = dict.fromkeys(("Hidden", "Gate", "ResetHiddenPrev"), "float32")
    return [
        *_lstm(_fc(x, 12), state={"H0": h, "C0": c}, is_reverse=True),
        *_lstm(
            paddle.tanh(_fc(x, 12)), 1, use_peepholes=False, candidate_activation="relu", cell_activation="identity"
        ),
        _gru(_fc(x, 9), state={"H0": h}),
        _gru(paddle.tanh(_fc(x, 9)), 1, origin_mode=True, is_reverse=True, activation="relu"),
        _gru(_fc(x, 9), 2, gate_activation="tanh"),
        *(raw("gru_unit", unit, results, origin_mode=mode, activation=2 + mode)[0] for mode in (False, True)),
    ]


def _lexical(words):
    """As LAC is built."""
    x = raw("lookup_table", {"Ids": words, "W": weight(floats(7, 4))})
    for layer in range(2):
        x = paddle.concat([_gru(_fc(x, 9, 2 * layer + way), way, is_reverse=bool(way)) for way in (0, 1)], 1)
    inputs = {"Emission": _fc(x, 5), "Transition": weight(floats(7, 5))}
    convolved = raw("sequence_conv", {"X": x, "Filter": weight(floats(18, 2))}, contextLength=3, contextStart=-1)
    convolved = paddle.nn.functional.relu(raw("elementwise_add", {"X": convolved, "Y": weight(floats(2))}, axis=1))
    return [raw("crf_decoding", inputs, {"ViterbiPath": "int64"}), _lstm(_fc(x, 12))[0], _pool(convolved)]


@case(words=_tokens(7), only="legacy")
def lexical_analysis(words):
    return _lexical(words)


@case(words=_tokens(7), only="legacy", optimized="onednn")
def lexical_analysis_optimized(words):
    return _lexical(words)


@case(x=_rows(2), each=_each(3), words=_tokens(7), only="legacy")
def fusions(x, each, words):
    def outputs(names):
        return dict.fromkeys(names.split(), "float32")

    lstm = {"X": x, "WeightX": weight(floats(2, 12)), "WeightH": weight(floats(3, 12)), "Bias": weight(floats(1, 21))}
    spare = "XX BatchedInput BatchedHidden BatchedCell ReorderedH0 ReorderedC0 CheckedCell"
    expanding = {
        "X": [x, raw("lod_reset", {"X": each, "Y": paddle.arange(paddle.shape(each)[0] + 1, dtype="int32")})],
        "FCWeight": weight(floats(5, 2)),
        "FCBias": weight(floats(1, 2)),
    }
    return [
        *raw("fusion_lstm", lstm, outputs(f"Hidden Cell {spare}"), is_reverse=True)[:2],
        raw("fusion_seqpool_concat", {"X": [x, x * 2]}, pooltype="SQRT"),
        raw("fusion_seqexpand_concat_fc", expanding, outputs("Out FCOut"), fc_activation="tanh")[0],
        raw("fused_embedding_seq_pool", {"W": weight(floats(7, 2)), "Ids": words}),
    ]


@case(
    tokens=[*_tokens(3), lod(np.zeros((3, 1), "int64"), [2, 1])],
    padded=ints(3, 6, low=0, high=3),
    lengths=np.int64([[5], [1], [3]]),
    scores=floats(3, 6, 3),
    only="legacy",
)
def decoding(tokens, padded, lengths, scores):
    both, path = {"Output": "int64", "OutputLength": "int64"}, {"ViterbiPath": "int64"}
    crf = {"Emission": scores, "Transition": weight(floats(5, 3)), "Length": lengths}
    return [
        *(raw("ctc_align", {"Input": tokens}, {"Output": "int64"}, merge_repeated=merge) for merge in (False, True)),
        *raw("ctc_align", {"Input": padded, "InputLength": lengths}, both, blank=2, padding_value=9),
        *(raw("crf_decoding", crf, path), raw("crf_decoding", crf | {"Label": padded}, path)),
    ]


@case(
    x=[floats(2, 2, 5, 6), floats(1, 2, 4, 4)],
    sizes=[np.float32([[10, 12], [5, 7]]), np.float32([[5, 5]])],
    only="legacy",
)
def image_to_sequence(x, sizes):
    whole = raw("im2sequence", {"X": x}, kernels=[2, 3], strides=[2, 1], paddings=[1, 0, 0, 2])
    parts = raw("im2sequence", {"X": x, "Y": sizes}, kernels=[2, 2], strides=[1, 2], out_stride=[2, 2])
    return [whole, _pool(whole), parts, _pool(parts)]


@case(x=_rows(2), start=_each(3), context=_rows(3, [[1, 2, 2], [3]]), only="legacy")
def dynamic_rnn(x, start, context):
    """As Fluid's DynamicRNN wrote it, with a memory and a static input."""
    program = paddle.static.default_main_program()

    def special(op_type, inputs, kind, **attrs):
        result = program.current_block().create_var(name=paddle.utils.unique_name.generate(op_type), type=kind)
        program.current_block().append_op(type=op_type, inputs=inputs, outputs={"Out": result}, attrs=attrs)
        return result

    table = special("lod_rank_table", {"X": x}, VarDesc.VarType.LOD_RANK_TABLE, level=0)
    steps = special("lod_tensor_to_array", {"X": x, "RankTable": table}, VarDesc.VarType.LOD_TENSOR_ARRAY)
    steps.desc.set_dtype(x.dtype)
    count, index = raw("max_sequence_len", {"RankTable": table}, {"Out": "int64"}), paddle.full([1], 0, "int64")
    start, context = (raw("reorder_lod_tensor_by_rank", {"X": each, "RankTable": table}) for each in (start, context))
    memory, results = paddle.tensor.array_write(start, index), paddle.tensor.create_array("float32")
    matrix, running = weight(floats(2, 3)), paddle.less_than(index, count)
    with While(running, is_test=True).block():
        previous, fixed = (
            raw("shrink_rnn_memory", {"X": each, "RankTable": table, "I": index})
            for each in (paddle.tensor.array_read(memory, index), context)
        )
        state = paddle.tanh(paddle.tensor.array_read(steps, index) @ matrix + previous + _pool(fixed))
        paddle.tensor.array_write(state, index, results)
        paddle.increment(index)
        paddle.tensor.array_write(state, index, memory)
        paddle.assign(paddle.less_than(index, count), running)
    states = raw("array_to_lod_tensor", {"X": results, "RankTable": table})
    return [states, _pool(states, "LAST")]


@case(x=[floats(4, 2, 3), floats(2, 1, 3)], start=[floats(2, 3), floats(1, 3)], only="legacy")
def static_rnn(x, start):
    program, matrix = paddle.static.default_main_program(), weight(floats(3, 3))
    block = program._create_block()
    row, previous = (block.create_var(name=name, shape=[-1, 3], dtype="float32") for name in (x.name, "previous"))
    state = paddle.tanh(row + previous @ matrix)
    program._rollback()
    outer = program.current_block()
    states = outer.create_var(name=state.name, shape=[-1, -1, 3], dtype="float32")
    outer.append_op(
        type="recurrent",
        inputs={"inputs": [x], "initial_states": [start], "parameters": [matrix]},
        outputs={"outputs": [states], "step_scopes": [outer.create_var(type=VarDesc.VarType.STEP_SCOPES)]},
        attrs={
            "ex_states": ["previous"],
            "states": [state.name],
            "sub_block": block,
            "has_states": True,
            "reverse": True,
        },
    )
    return states


@case(
    image=[floats(2, 2, 8, 8), floats(1, 2, 8, 8, seed=1)],
    info=[np.float32([[32, 32, 1], [28, 24, 2]]), np.float32([[30, 32, 0.5]])],
    only="legacy",
)
def two_stage_detector(image, info):
    """Faster R-CNN with an FPN, as PaddleDetection built it on Fluid."""
    levels, proposals = [image, paddle.nn.functional.avg_pool2d(image, 2)], []
    for level, x in enumerate(levels):
        scores, deltas = (paddle.nn.functional.conv2d(x, weight(floats(n, 2, 1, 1) / 4)) for n in (2, 8))
        anchors, variances = raw(
            "anchor_generator",
            {"Input": x},
            {"Anchors": "float32", "Variances": "float32"},
            anchor_sizes=[8.0 * 2**level],
            aspect_ratios=[0.5, 2.0],
            stride=[4.0 * 2**level] * 2,
            variances=[1.0] * 4,
        )
        inputs = {"Scores": scores, "BboxDeltas": deltas, "ImInfo": info, "Anchors": anchors, "Variances": variances}
        attrs = {"pre_nms_topN": 30, "post_nms_topN": 12, "nms_thresh": 0.6, "min_size": 0.0, "eta": 1.0}
        proposals.append(raw("generate_proposals", inputs, {"RpnRois": "float32", "RpnRoiProbs": "float32"}, **attrs))
    inputs = dict(zip(("MultiLevelRois", "MultiLevelScores"), map(list, zip(*proposals, strict=True)), strict=True))
    rois = raw("collect_fpn_proposals", inputs, {"FpnRois": "float32"}, post_nms_topN=30)
    outputs = {"MultiFpnRois": ["float32"] * 2, "RestoreIndex": "int32"}
    attrs = {"min_level": 2, "max_level": 3, "refer_level": 3, "refer_scale": 12}
    shared, restore = raw("distribute_fpn_proposals", {"FpnRois": rois}, outputs, **attrs)
    pooled = [
        raw("roi_align", {"X": x, "ROIs": boxes}, pooled_height=2, pooled_width=2, spatial_scale=0.25 / 2**level)
        for level, (x, boxes) in enumerate(zip(levels, shared, strict=True))
    ]
    features = raw("lod_reset", {"X": paddle.gather(paddle.concat(pooled), restore), "Y": rois}).reshape([-1, 8])
    scores, deltas = paddle.nn.functional.softmax(_fc(features, 3)), _fc(features, 12, seed=1)
    boxes = rois / raw("sequence_expand", {"X": info[:, 2:3], "Y": rois})
    attrs = {"code_type": "decode_center_size", "box_normalized": False, "axis": 1, "variance": [0.1, 0.1, 0.2, 0.2]}
    inputs = {"PriorBox": boxes, "TargetBox": deltas.reshape([-1, 3, 4])}
    decoded = raw("box_coder", inputs, {"OutputBox": "float32"}, **attrs)
    clipped = raw("box_clip", {"Input": decoded, "ImInfo": info}, {"Output": "float32"})
    attrs = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": 8, "nms_threshold": 0.5, "normalized": False}
    detections = raw("multiclass_nms", {"BBoxes": clipped, "Scores": scores}, **attrs)
    return [detections, _pool(detections)]


@case(priors=boxes_of(4), deltas=floats(4, 12) * 9, scores=floats(4, 3), only="legacy")
def decode_and_assign(priors, deltas, scores):
    inputs = {"PriorBox": priors, "PriorBoxVar": weight(np.float32([0.1, 0.1, 0.2, 0.2]))}
    outputs = {"DecodeBox": "float32", "OutputAssignBox": "float32"}
    return raw("box_decoder_and_assign", inputs | {"TargetBox": deltas, "BoxScore": scores}, outputs, box_clip=2.0)
