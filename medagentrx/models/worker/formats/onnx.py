"""ONNX. The file is data, as long as it names no other file and no foreign code."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from importlib import util
from pathlib import Path
from typing import Any

import numpy as np

from .. import arrays
from ..arrays import Tensor
from ..columns import Column
from ..contract import BadOutput, Batch, Format, LoadRequest, Output, Predict, TakesSingles, Unusable
from ..frames import chances_of_yes, require_numbers
from ..learnt import Learnt
from ..onnx_encoders import learnt_in
from ..onnx_family import family_of

# The version's field, and then the tag of another of the model's own.
_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_LOADS_CODE = ("EPContext",)
_ANY_NAME = re.compile(r"(?i)(x|.*input.*|features?|data|args?)[\d_.:]*")
"""What exporters call a tensor of all the inputs."""
_TYPES = {"float": "float32", "double": "float64"}
_BLOCK = 4096
"""Rows that stay in the processor's cache while their columns are filled in."""


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    return bool(_START.match(content))


@cache
def _model_proto() -> Any:
    """The generated schema alone. The rest of the `onnx` package takes ten times onnxruntime's import."""
    package = util.find_spec("onnx")
    assert package and package.origin
    spec = util.spec_from_file_location("onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    assert spec and spec.loader
    spec.loader.exec_module(schema := util.module_from_spec(spec))
    return schema.ModelProto


def _warm_up() -> None:
    """The first session of a process builds tables of all the operators. With one thread it starts none."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    x, y = ({"name": name, "type": {"tensor_type": {"elem_type": 1}}} for name in "xy")
    node = {"op_type": "Neg", "input": ["x"], "output": ["y"]}
    graph = {"name": "warm", "node": [node], "input": [x], "output": [y]}
    model = _model_proto()(ir_version=8, opset_import=[{"version": 15}], graph=graph)
    _session(model.SerializeToString(), threads=1).run(None, {"x": np.zeros(1, np.float32)})


def _session(content: bytes, threads: int = 0) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Between batches, spinning threads would take the cores that the guard needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _load(content: bytes, request: LoadRequest) -> Predict:
    model = _model_proto()()
    try:
        model.ParseFromString(content)
    except Exception as error:
        raise Unusable(f"The ONNX file is damaged ({error!s:.200}). Export it again.") from None
    _refuse_foreign_parts(model)
    request.declared.family = family_of(model)
    _with_a_locale(model.graph)
    classes, chosen = _without_maps(model.graph)
    session = _session(model.SerializeToString(), request.threads)
    files = arrays.files_for([_declared(each) for each in session.get_inputs()], request)
    if request.masks and not files:
        raise Unusable(f"The ONNX model has no input for `{request.files[0]}`, so it can give no mask of it.")
    plain = [each for each in session.get_inputs() if _declared(each) not in files]
    feed = _feeder(plain, arrays.plain_part(request), model.graph, bool(files))
    wanted = chosen or (_mask_output if request.masks else _score_outputs)(session.get_outputs())
    if not classes and any(each.name == "label" for each in session.get_outputs()):
        classes = _classes_in(model.graph)
    # With zipmap="columns", skl2onnx gives each class an output, named after it and its type: i0, syes.
    by_class = len(wanted) > 1 and "output_label" in (each.name for each in session.get_outputs())
    by_class = by_class and all(name[0] in "is" for name in wanted)

    def run(given: dict[str, Any], batch: Batch) -> Output:
        try:
            results = session.run(wanted, given | feed(batch))
        except Unusable:
            raise
        except Exception as error:
            raise Unusable(f"{type(error).__name__}: {error}") from None
        if by_class:
            return Output(np.column_stack(results), [name[1:] for name in wanted], classes=True)
        if len(results) > 1:
            return Output(np.column_stack(results), wanted)
        if isinstance(results[0], list):
            return chances_of_yes(results[0])
        if results[0].shape[1:] == (len(classes),):
            return Output(results[0], classes, classes=True)
        return Output(results[0])

    if files:
        return arrays.predictor(files, run, request)
    predict = partial(run, {})
    singles = all(each.type == "tensor(float)" for each in session.get_inputs())
    return TakesSingles(predict) if singles else predict


def _declared(given: Any) -> Tensor:
    kind = given.type.removeprefix("tensor(").removesuffix(")")
    sizes = tuple(size if isinstance(size, int) and size > 0 else None for size in given.shape)
    return Tensor(given.name, sizes, _TYPES.get(kind, kind))


def _parts(message: Any) -> Iterator[Any]:
    """A message and all that it holds, at any depth: branches, loops and functions too."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None and field.message_type.name != "ValueInfoProto":
            value = getattr(message, field.name)
            is_one = hasattr(value, "DESCRIPTOR")
            for each in ([value] if message.HasField(field.name) else []) if is_one else value:
                yield from _parts(each)


def _refuse_foreign_parts(model: Any) -> None:
    own = {(function.domain, function.name) for function in model.functions}
    for part in _parts(model):
        kind = part.DESCRIPTOR.name
        if kind == "TensorProto" and (part.data_location or part.external_data):
            raise Unusable(
                "The ONNX model keeps weights in another file, which its digest would not cover. "
                "Save it as one file: onnx.save(onnx.load(PATH), NEW_PATH)."
            )
        if kind == "NodeProto":
            known = part.domain in _DOMAINS or (part.domain, part.op_type) in own
            if not known or part.op_type in _LOADS_CODE:
                raise Unusable(
                    f"The ONNX model uses the custom operator {part.domain:.60}.{part.op_type:.60}. "
                    "Export it with standard operators, or pass a folder with an executable `predict`."
                )


def _with_a_locale(graph: Any) -> None:
    """To lower a note's case, onnxruntime asks for en_US, which few servers have. C.UTF-8 lowers alike."""
    for node in graph.node if sys.platform == "linux" else ():
        if node.op_type == "StringNormalizer" and not any(each.name == "locale" for each in node.attribute):
            node.attribute.add(name="locale", type="STRING", s=b"C.UTF-8")


def _without_maps(graph: Any) -> tuple[list[Any], list[str]]:
    """Take the tensor that a final ZipMap would turn into a dict for each row. Gives its classes and name."""
    outputs = {output.name: output for output in graph.output}
    for node in graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            classes = _labels_of(node)
            node.op_type, node.domain = "Identity", ""
            del node.attribute[:]
            outputs[node.output[0]].ClearField("type")
            return classes, [node.output[0]]
    return [], []


def _labels_of(node: Any) -> list[Any]:
    lists = (each for each in node.attribute if each.name.startswith("classlabels_"))
    return [name for each in lists for name in (*each.strings, *each.ints)]


def _classes_in(graph: Any) -> list[Any]:
    """Without a ZipMap, skl2onnx keeps the classes in a constant, or on the classifier's node."""
    for tensor in graph.initializer:
        if tensor.name == "classes":
            return [*tensor.string_data, *tensor.int32_data, *tensor.int64_data]
    found = [labels for labels in map(_labels_of, graph.node) if labels]
    return found[0] if len(found) == 1 else []


def _score_outputs(outputs: Sequence[Any]) -> list[str]:
    names = [each.name for each in outputs if re.search(r"tensor\((float|double)", each.type)]
    if not names:
        raise BadOutput("The ONNX model has no output of floats. Export it with its probabilities.")
    chances = [name for name in names if "prob" in name.lower()]
    return chances if len(chances) == 1 else names


def _mask_output(outputs: Sequence[Any]) -> list[str]:
    names = [each.name for each in outputs if each.name == "mask" or len(outputs) == 1]
    if not names:
        raise BadOutput("The ONNX model has several outputs. Name the one that is to be graded `mask`.")
    return names


def _feeder(
    inputs: Sequence[Any], request: LoadRequest, graph: Any, beside_files: bool
) -> Callable[[Batch], dict[str, Any]]:
    """One tensor of all the approved inputs, or one tensor for each input that the model names."""
    if beside_files and not inputs:
        return lambda batch: {}
    if not inputs:
        raise Unusable("The ONNX model has no input. Export it again, with its inputs.")
    first = inputs[0]
    width = first.shape[1] if len(first.shape) == 2 and isinstance(first.shape[1], int) else None
    is_wide = len(first.shape) == 2 and width != 1
    if len(inputs) == 1 and not request.meant_by(first.name) and (is_wide or _ANY_NAME.fullmatch(first.name)):
        groups = [request.unnamed(width if len(first.shape) != 1 else 1)]
    else:
        groups = [[name] for name in request.named([each.name for each in inputs])]
    for each, names in zip(inputs, groups, strict=True):
        if each.shape and isinstance(each.shape[0], int) and not beside_files:
            raise Unusable(
                f"The ONNX input `{each.name}` takes exactly {each.shape[0]} rows. "
                "Export the model with a first dimension that may vary."
            )
        if each.type != "tensor(string)":
            require_numbers(names, request)
    fed = {each.name: names for each, names in zip(inputs, groups, strict=True)}
    # ONNX has no missing string, so even a text input that meets no encoder has no gap of its own.
    learnt = {name: Learnt() for names in groups for name in names if request.inputs[name]}
    request.declare(learnt := learnt | learnt_in(graph, fed))
    return lambda batch: {each.name: _tensor(each, batch, fed[each.name], learnt) for each in inputs}


def _values(column: Column, learnt: Learnt, is_text: bool) -> Any:
    if is_text:
        own = [each for each in learnt.levels if isinstance(each, str)]
        return column.as_text(learnt.gap if isinstance(learnt.gap, str) else "", own)
    has_a_code = isinstance(learnt.gap, int | float) and not np.isnan(learnt.gap)
    return column.as_learnt((), learnt.gap) if has_a_code else column.values


def _tensor(declared: Any, batch: Batch, names: Sequence[str], learnt: Mapping[str, Learnt]) -> Any:
    kind = declared.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype(object if kind == "string" else _TYPES.get(kind, kind))
    columns = [_values(batch[name], learnt.get(name, Learnt()), kind == "string") for name in names]
    for name, column in zip(names, columns, strict=True):
        with np.errstate(invalid="ignore"):
            if dtype.kind in "iub" and (column.astype(dtype) != column).any():
                raise Unusable(
                    f"The ONNX model takes `{name}` as {kind}, which cannot hold its gaps or fractions. "
                    "Export the model with that input as a float."
                )
    tensor = np.empty((len(columns[0]), len(columns)), dtype)
    for start in range(0, len(tensor), _BLOCK):
        rows = slice(start, start + _BLOCK)
        for place, column in enumerate(columns):
            tensor[rows, place] = column[rows]
    return tensor[:, 0] if len(declared.shape) == 1 else tensor


FORMAT = Format(
    "onnx",
    "ONNX",
    _recognises,
    _load,
    ("onnx", "onnxruntime"),
    "onnx",
    is_code=False,
    warm_up=_warm_up,
    takes_files="own",
)
