"""A PyTorch model that `torch.export.save` wrote. The archive holds pickles, so it is code."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import arrays
from ..arrays import Tensor
from ..contract import BadOutput, Batch, Format, LoadRequest, Output, Predict, Unusable
from ..families import NETWORK, UNKNOWN
from ..frames import matrix, require_numbers

_MEMBERS = (b"/archive_format", b"serialized_exported_program.json")
_DIRECTORY_BYTES = 4 << 20


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    if not content.startswith(b"PK\x03\x04"):
        return False
    listed = content[-_DIRECTORY_BYTES:]
    if any(name in listed for name in _MEMBERS):
        return True
    if b"/data.pkl" in listed:
        raise Unusable(
            "The model is a PyTorch checkpoint or TorchScript, which does not say what inputs it takes. "
            "Save it with `torch.export.save`, or export it to ONNX."
        )
    return False


def _load(content: bytes, request: LoadRequest) -> Predict:
    import torch

    if request.threads:
        torch.set_num_threads(request.threads)
    program = torch.export.load(io.BytesIO(content))
    module, examples = program.module(), {node.name: node.meta.get("val") for node in program.graph.nodes}
    tensors = [_declared(name, examples.get(name)) for name in program.graph_signature.user_inputs]
    weights = [each.ndim for each in program.state_dict.values() if each.ndim > 1]
    request.declared.family = [NETWORK if sum(weights) > 2 else UNKNOWN]  # two layers, or a convolution
    files = arrays.files_for(tensors, request)
    plain = _columns_for([each for each in tensors if each not in files], arrays.plain_part(request))

    def run(given: dict[str, Any], batch: Batch) -> Output:
        for each, names in plain.items():
            values = matrix(batch, names, {})
            if np.dtype(each.dtype).kind != "f" and (values % 1 != 0).any():
                raise Unusable(f"{each} cannot hold gaps or fractions. Export it as a float.")
            given[each.name] = (values[:, 0] if len(each.sizes) == 1 else values).astype(each.dtype)
        with torch.inference_mode():
            result = module(*(torch.from_numpy(given[each.name]) for each in tensors))
        if not isinstance(result, torch.Tensor):
            raise BadOutput(f"The model gives a {type(result).__name__}. Have it return one tensor.")
        return Output((result.float() if result.dtype == torch.bfloat16 else result).numpy())

    if files:
        return arrays.predictor(files, run, request)
    if fixed := [each for each in tensors if each.sizes[0]]:
        raise Unusable(f"{fixed[0]} takes a fixed number of rows. Export it with `dynamic_shapes`.")
    return lambda batch: run({}, batch)


def _declared(name: Any, example: Any) -> Tensor:
    if not getattr(example, "ndim", 0):
        raise Unusable(f"The model's input `{name}` is not a tensor with a row for each case.")
    sizes = tuple(size if isinstance(size, int) else None for size in example.shape)
    return Tensor(name, sizes, str(example.dtype).removeprefix("torch."))


def _columns_for(tensors: Sequence[Tensor], request: LoadRequest) -> dict[Tensor, list[str]]:
    """One tensor of all the plain inputs, or one for each that the model names."""
    if len(tensors) == 1 and not request.meant_by(tensors[0].name) and len(tensors[0].sizes) == 2:
        groups = [request.unnamed(tensors[0].sizes[1])]
    else:
        groups = [[name] for name in request.named([each.name for each in tensors])]
    require_numbers([name for names in groups for name in names], request)
    return dict(zip(tensors, groups, strict=True))


FORMAT = Format(
    "torch",
    "a `torch.export` archive",
    _recognises,
    _load,
    ("torch",),
    "torch",
    alone=8,
    takes_files="decoded",
)
