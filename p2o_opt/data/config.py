"""The YAML file beside a model: preprocessing, task, labels and dictionary, in the dialects of Paddle's toolkits."""

from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from p2o_opt.data.postprocess import Parameter, read_task
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.transforms import mapping, read_transforms
from p2o_opt.errors import InputError
from p2o_opt.files import read_text
from p2o_opt.limits import MAX_YAML_DEPTH, MAX_YAML_ITEMS

NAMES = tuple(f"{stem}.{suffix}" for stem in ("inference", "infer_cfg", "deploy") for suffix in ("yml", "yaml"))
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # all scalars stay text: a dictionary has `1` and `~`


class Config(Struct, frozen=True):
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] = ()
    characters: tuple[str, ...] = ()  # the dictionary of a text or table recognizer
    task: str = ""  # empty if the YAML does not tell
    task_parameters: dict[str, Parameter] = {}  # of its decoder
    tokenizer: str = ""  # a text encoder's tokenizer.json
    assumed: str = ""  # a warning, if the preprocessing is a guess that is untried, or was tried and dropped


def read_config(folder: Path) -> Config:
    files = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_file()}
    path = next((files[name] for name in NAMES if name in files), None)
    return read_yaml(path) if path else Config()


def read_yaml(path: Path) -> Config:
    try:
        return _config(_parse(read_text(path)) or {})
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(
            f"{path} is not laid out as Paddle's toolkits write it ({problem}). Correct or remove it."
        ) from error


def _parse(text: str) -> Any:
    depth = 0
    for count, event in enumerate(yaml.parse(text, _LOADER)):  # the loader recurses, and the parser does not
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_YAML_DEPTH or count > MAX_YAML_ITEMS:
            raise ValueError(
                f"it nests over {MAX_YAML_DEPTH} deep or has over {MAX_YAML_ITEMS:,} items, which is the limit"
            )
    return yaml.load(text, _LOADER)


def _config(table: dict[str, Any]) -> Config:
    post = mapping(table.get("PostProcess"))
    holders = [table, post, *map(mapping, post.values())]
    label_lists = [each["label_list"] for each in holders if isinstance(each.get("label_list"), list)]
    labels = label_lists[0] if label_lists else []
    characters = post.get("character_dict", [])
    if isinstance(characters, dict):  # a formula recognizer keeps a whole tokenizer here
        characters = []
    task, parameters = read_task(table)
    return Config(read_transforms(table), _texts(labels), _texts(characters), task, parameters)


def _texts(items: object) -> tuple[str, ...]:
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of labels holds something other than text")
    return tuple(items)
