"""From images and masks to a certified segmentation model, with an agent that tries larger filters.

    python -m examples.segment_images --out DIR

The images are made up: bright lesions of uneven shape on a noisy ground. Each model is one learnt filter,
which is as small as a network can be. The guard would run any other ONNX file in the same way.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from PIL import Image
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

from examples.three_years import FAILED, PASSED, WAITING, medagentrx
from medagentrx.guard import Guard

SIDE, OWN_CASES, TEST_CASES = 32, 60, 600


def made_up(rng, count):
    """Images and their masks. About one in ten has no lesion."""
    field = ndimage.gaussian_filter(rng.normal(size=(count, SIDE, SIDE)), (0, 4, 4), mode="wrap")
    masks = field > 1.5 * field.std()
    return np.clip(80 + 70 * masks + rng.normal(0, 25, masks.shape), 0, 255).astype(np.uint8), masks


def save(images, masks):
    for folder, arrays in (("images", images), ("masks", 255 * masks.astype(np.uint8))):
        Path(folder).mkdir()
        for number, values in enumerate(arrays):
            Image.fromarray(values).save(f"{folder}/{number}.png")
    numbers = pd.Series(range(len(images))).astype(str)
    table = {"row_id": "case-" + numbers, "image": "images/" + numbers + ".png"}
    pd.DataFrame(table | {"mask": "masks/" + numbers + ".png"}).to_csv("cases.csv", index=False)


def train(images, masks, width, path):
    """The guard gives a model the file's own 0 to 255, so the scaling goes into the weights."""
    edge = width // 2
    padded = np.pad(images / 255, ((0, 0), (edge, edge), (edge, edge)), "edge")
    patches = np.lib.stride_tricks.sliding_window_view(padded, (width, width), (1, 2))
    # The plan guards empty cases, so a false mark must cost more than a missed pixel.
    learner = LogisticRegression(max_iter=300, class_weight={False: 3, True: 1})
    fitted = learner.fit(patches.reshape(-1, width**2), masks.ravel())
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> filter (float[N,1,H,W] image) => (float[N,1,H,W] chance) {'
        'padded = Pad<mode="edge">(image, pads) odds = Conv(padded, w, b) chance = Sigmoid(odds) }'
    )
    weights = {
        "pads": np.array([0, 0, edge, edge] * 2),
        "w": np.float32(fitted.coef_ / 255).reshape(1, 1, width, width),
        "b": np.float32(fitted.intercept_),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, path)
    Path(path).with_suffix(".yaml").write_text(f"version: {Path(path).stem}\nmodification_id: M1\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder, in which the commands run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.out.exists() and (not options.out.is_dir() or any(options.out.iterdir())):
        parser.error("give --out a new folder: a ledger's looks, once spent, stay spent")
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)
    rng = np.random.default_rng(options.seed)
    own = made_up(rng, OWN_CASES)
    save(*made_up(rng, TEST_CASES))
    train(own[0][:3], own[1][:3], 3, "v1.onnx")
    medagentrx(
        "init cases.csv --task segmentation --files image --y-true mask --current-model v1.onnx "
        f"--max-updates 2 --seed {options.seed}"
    )

    guard, best = Guard("change-plan.yaml"), None
    for width in (1, 3, 5):
        train(*own, width, f"filter-{width}.onnx")
        decision = guard.submit(model=f"filter-{width}.onnx", model_meta=f"filter-{width}.yaml", ask="better")
        print(f"A filter of {width} by {width} pixels: {decision.reason}")
        best = f"filter-{width}" if decision.allowed else best

    medagentrx("check --model filter-1.onnx --model-meta filter-1.yaml --out failed", (FAILED,))
    if (
        medagentrx(f"check --model {best}.onnx --model-meta {best}.yaml --out release", (PASSED, WAITING))
        != PASSED
    ):
        medagentrx('approve --by "Clinical lead" --reason "Looked at the worst cases." --out release')
    medagentrx(f"model verify {best}.onnx --certificate release/certificate.json --public-key public-key.txt")
    medagentrx("ledger replay ledger.jsonl")


if __name__ == "__main__":
    main()
