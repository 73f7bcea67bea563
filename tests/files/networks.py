"""Small ONNX models whose right answers NumPy can give too."""

import numpy as np
import onnx.parser
import pyarrow as pa

from medagentrx.models import Model
from medagentrx.tables.files import FileSpec
from tests.files.making import image_bytes, pin


def network(inputs, outputs, body, **weights):
    """From ONNX's own text format."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g ({inputs}) => ({outputs}) {{{body}}}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return Model.from_bytes(model.SerializeToString())


def linear(shape, weights, name="x", kind="float", bias=0):
    """The logistic of a weighted sum, which changes if any two values change places."""
    body = f"c = Cast<to=1>({name}) f = Flatten(c) m = MatMul(f, w) s = Add(m, b) y = Sigmoid(s)"
    fitted = {"w": np.float32(weights).reshape(-1, 1), "b": np.float32(bias)}
    return network(f"{kind}[{shape}] {name}", "float[N,1] y", body, **fitted)


def brightness(shape="N,1,H,W", over=255):
    """The mean of all the values, as a share of `over`."""
    axes = list(range(1, shape.count(",") + 1))
    body = f"m = ReduceMean<axes={axes}, keepdims=0>(x) y = Div(m, top)"
    return network(f"float[{shape}] x", "float[N] y", body, top=np.float32(over))


def threshold(cut, shape="N,1,H,W", last="Sigmoid"):
    """A chance for each pixel, which is over a half where the pixel is over `cut`."""
    return network(
        f"float[{shape}] x", f"float[{shape}] y", f"d = Sub(x, cut) y = {last}(d)", cut=np.float32(cut)
    )


def images(folder, arrays, **more):
    """A table whose `image` holds those arrays, as pinned PNG files."""
    folder.mkdir(exist_ok=True)
    for number, values in enumerate(arrays):
        (folder / f"malignant-{number}.png").write_bytes(image_bytes(values))
    cells = pin(folder, [f"malignant-{number}.png" for number in range(len(arrays))], spec=FileSpec())
    return pa.table({"image": cells, **more})


def noise(count, *shape):
    return np.random.default_rng(count).integers(0, 256, (count, *shape), np.uint8)
