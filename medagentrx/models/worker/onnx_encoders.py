"""Following an ONNX model's inputs through its graph, to the encoders and imputers that learnt them.

ONNX has no missing string. skl2onnx writes an encoder's category for one as Python prints it, and an imputer
of text as a test for one word.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .learnt import Learnt

_Origins: TypeAlias = list[str | None]
"""For each column of a tensor, the input that it still is."""

_KEEP_COLUMNS = ("Identity", "Cast", "Imputer")
_KEEP_ONE_COLUMN = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def learnt_in(graph: Any, fed: Mapping[str, Sequence[str]]) -> dict[str, Learnt]:
    """By input. `fed` gives the inputs that each of the graph's own tensors holds."""
    origins: dict[str, _Origins] = {tensor: list(names) for tensor, names in fed.items()}
    constants = {each.name: each for each in graph.initializer}
    learnt, imputed = defaultdict[str, Learnt](Learnt), dict[str, Any]()
    for node in (node for node in graph.node if node.input and node.output):
        settings = {each.name: each for each in node.attribute}
        given, found = origins.get(node.input[0], []), list[str | None]()
        if node.op_type in ("OneHotEncoder", "LabelEncoder", "CategoryMapper"):
            keys = _keys(settings)
            for name in filter(None, given):
                if len(keys) == 1 and _feeds_a_choice(graph, node):
                    imputed.setdefault(name, keys[0])
                else:
                    learnt[name].add(keys)
        elif node.op_type in _KEEP_COLUMNS or (node.op_type in _KEEP_ONE_COLUMN and len(given) == 1):
            found = given
        elif node.op_type == "Where":  # an imputer's, whose last input is the value that was there
            found = origins.get(node.input[-1], [])
        elif node.op_type == "Concat" and settings["axis"].i and all(map(origins.get, node.input)):
            found = [origin for tensor in node.input for origin in origins[tensor]]
        elif node.op_type == "ArrayFeatureExtractor" or (
            node.op_type == "Gather" and "axis" in settings and settings["axis"].i
        ):
            places = _whole_numbers(constants.get(node.input[1]))
            found = [given[place] if -len(given) <= place < len(given) else None for place in places]
        if node.op_type == "Imputer" and "replaced_value_float" in settings:
            imputed = dict.fromkeys(filter(None, given), settings["replaced_value_float"].f) | imputed
        origins[node.output[0]] = found
    for name, gap in imputed.items():
        learnt[name].gaps = learnt[name].gaps or [gap]
    for each in learnt.values():
        # Python's None, or a level of that name. The guard stops where a table holds both it and gaps.
        if not each.gaps and "None" in each.levels:
            each.gaps = ["None"]
    return dict(learnt)


def _keys(settings: Mapping[str, Any]) -> list[Any]:
    lists = [settings[name] for name in settings if name.startswith(("cats_", "keys_", "classes_"))]
    texts = [text.decode(errors="replace") for each in lists for text in each.strings]
    # As short as float32 allows, so that 0.1 is the table's 0.1.
    floats = [float(str(np.float32(value))) for each in lists for value in each.floats]
    return texts or [*floats, *(value for each in lists for value in each.ints)]


def _feeds_a_choice(graph: Any, encoder: Any) -> bool:
    casts = {
        node.output[0] for node in graph.node if node.op_type == "Cast" and encoder.output[0] in node.input
    }
    return any(node.op_type == "Where" and node.input[0] in casts for node in graph.node)


def _whole_numbers(tensor: Any) -> list[int]:
    if tensor is None or tensor.data_type != tensor.INT64:
        return []
    return [*tensor.int64_data, *np.frombuffer(tensor.raw_data, "<i8").tolist()]
