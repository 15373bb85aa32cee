"""The one list of what may leave in a model or a bundle. No photo, file name or path of the user's is on it.

- A model: its graph and weights, with their names; our metadata; and the source's own metadata entries, which an app
  may rely on, unless they name a file. No doc string or note on a node: exporters put stack traces there.
- A bundle: the files of BUNDLE_FILES. The golden input is drawn or synthetic, unless `--golden` names a sample.
- Its report: figures, and the warnings that name no file.
"""

import re

import onnx_ir as ir

from p2o_opt.files import inputs_so_far
from p2o_opt.graph.model import graphs

BUNDLE_FILES = (
    *("manifest.json", "SHA256SUMS", "report.html", "run.py", "inference/*.py", "cpp/*"),
    *("*/model.*", "*/golden.*", "*/dictionary.txt", "*/tokenizer.json", "*/operators.config", "*/rapidocr.json"),
)
_OWN_KEYS = ("p2o_opt.", "character")
_SUFFIXES = (
    r"py|ipynb|ya?ml|toml|json|txt|[ct]sv|pth?|ckpt|onnx|pb|h5|safetensors|pd[a-z]+|np[yz]|jpe?g|png|bmp|tiff?|webp"
)
_WEB_ADDRESS = re.compile(r"https?://\S+")
_FILE = re.compile(rf"\w\.({_SUFFIXES})\b|(?<![\w<>)\]])(~|\.\.?)?/\w[\w.-]*/|\b[a-z]:[\\/]\w|\\\\\w+\\", re.IGNORECASE)


def names_a_file(text: str) -> bool:
    """By its looks: it has a path from a root, or a name with a well-known suffix."""
    return bool(_FILE.search(_WEB_ADDRESS.sub("", text)))


def names_an_input(text: str) -> bool:
    """For our own messages, which give a path as the user did. A layer's name may well look like a path."""
    return any(re.search(rf"(?<!\w){re.escape(str(path))}(?!\w)", text) for path in inputs_so_far())


def strip(model: ir.Model) -> None:
    """Take from the model, in place, all that is not on the list."""
    for key, text in list(model.metadata_props.items()):
        if not key.startswith(_OWN_KEYS) and names_a_file(f"{key} {text}"):
            del model.metadata_props[key]
    model.doc_string = model.domain = None
    for graph in graphs(model.graph):
        graph.name = "graph"
        values = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
        attributes = [each for node in graph for each in node.attributes.values()]
        for each in [graph, *graph, *values]:
            each.metadata_props.clear()
        for each in [graph, *graph, *values, *attributes]:
            each.doc_string = None
