"""A look at images against a bare loop, its memory as the set grows, and two Dask workers against one.

    python -m benchmarks.files [look] [dask] [--images 10000]

The look's ratio is of processor time, over all its processes. Dask's is of the clock, so it needs two idle
cores. It exits with 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import psutil
from PIL import Image

from medagentrx import Study
from medagentrx.models import Model
from medagentrx.models.file_runner import FileRunner
from medagentrx.models.work import Work
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.tables.files import FileSpec

SIDE, BATCH = 128, 32
MOST_TIME, MOST_MEMORY, LEAST_GAIN = 1.3, 1.15, 1.6
META = {"version": "2", "modification_id": "M1"}


def network(seed):
    """Three convolutions, of 23,000 weights in all. Their share of the score is small, so it ranks well."""
    rng, widths = np.random.default_rng(seed), (3, 16, 32, 64)
    weights = {
        f"w{n}": rng.normal(0, (2 / 9 / widths[n]) ** 0.5, (widths[n + 1], widths[n], 3, 3)) for n in range(3)
    }
    layers = " ".join(f"c{n} = Conv<strides=[2,2]>(r{n}, w{n}) r{n + 1} = Relu(c{n})" for n in range(3))
    means = " ".join(f"m{n} = ReduceMean<axes=[1,2,3], keepdims=0>(r{n})" for n in (0, 3))
    body = f"r0 = Div(x, top) {layers} {means} s = Mul(m3, little) t = Add(m0, s) y = Sigmoid(t)"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[N,3,{SIDE},{SIDE}] x) => (float[N] y) {{{body}}}'
    )
    for name, values in (weights | {"top": 255, "little": 0.05}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, np.float32), name))
    return model.SerializeToString()


def write_images(folder, count):
    rng, lines = np.random.default_rng(0), ["row_id,image,y_true"]
    for n in range(count):
        coarse = Image.fromarray(rng.integers(0, 180, (12, 12, 3), np.uint8)).resize((SIDE, SIDE))
        grain = rng.integers(0, 16, (SIDE, SIDE, 3)) + int(rng.integers(0, 30)) + 15 * (n % 2)
        pixels = np.clip(np.asarray(coarse) + grain, 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{n}.png", compress_level=1)
        lines.append(f"r{n},{n}.png,{n % 2}")
    return lines


def processor_seconds():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(each.cpu_times()[:4]) for each in family)


def bare_loop(folder, count):
    options = onnxruntime.SessionOptions()
    # As in the guard. Threads that spin would flatter it, by adding to the loop's processor time.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(folder / "v2.onnx", options)
    for start in range(0, count, BATCH):
        paths = (folder / f"{n}.png" for n in range(start, min(start + BATCH, count)))
        batch = np.stack([np.asarray(Image.open(path)).transpose(2, 0, 1) for path in paths])
        session.run(None, {"x": np.ascontiguousarray(batch, np.float32)})


def look(folder, count):
    Study.open(folder / f"study-{count}").submit(model=folder / "v2.onnx", model_meta=META)


def timed(what, folder, count):
    """In a process of its own. Gives its processor seconds after imports, and its family's peak memory."""
    command = [sys.executable, "-m", "benchmarks.files", "--child", json.dumps([what, str(folder), count])]
    with psutil.Popen(command, stdout=subprocess.PIPE) as child:
        peak = 0
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (child, *child.children(True))))
            time.sleep(0.1)
        return float(child.stdout.read()), peak


def looks(folder, lines):
    counts = (len(lines) - 1) // 10, len(lines) - 1
    for count in counts:
        (table := folder / f"cases-{count}.csv").write_text("\n".join(lines[: count + 1]))
        options = {"files": "image", "current_model": folder / "v1.onnx", "reuse": "adjusted"}
        Study.create(table, out=folder / f"study-{count}", quiet=True, **options)
    _, few = timed("look", folder, counts[0])
    runs = [(*timed("look", folder, counts[1]), timed("bare_loop", folder, counts[1])[0]) for _ in range(3)]
    for ours, _, bare in runs:
        print(f"A look took {ours:.1f} s of processor time, and the bare loop {bare:.1f} s.")
    ratio, many = np.median([ours / bare for ours, _, bare in runs]), max(peak for _, peak, _ in runs)
    print(f"A look at {counts[1]:,} images: {ratio:.2f} times the bare loop (at most {MOST_TIME}).")
    print(
        f"Its memory: {many >> 20} MiB, and {few >> 20} MiB at {counts[0]:,} images, or {many / few:.2f} "
        f"times as much (at most {MOST_MEMORY})."
    )
    return ratio <= MOST_TIME and many / few <= MOST_MEMORY


def dask(folder, lines):
    import pyarrow as pa
    from distributed import LocalCluster

    from medagentrx.models.files import pinned

    files, model = FileSpec(("image",), (folder,)), Model.of(folder / "v2.onnx")
    names = [line.split(",")[1] for line in lines[1:]]
    table, seconds, scores = (
        pa.table({"image": pinned(names, folder=folder, spec=files, confined=False)}),
        [],
        [],
    )
    for workers in (1, 2):
        local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
        with (
            LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster,
            FileRunner(model, BINARY, files=files, work=Work(cluster.scheduler_address)) as runner,
        ):
            runner.scores(table.slice(0, 1024))  # so that each worker has made its imports
            start = time.perf_counter()
            scores.append(runner.scores(table))
            seconds.append(time.perf_counter() - start)
    gain, same = seconds[0] / seconds[1], np.array_equal(*scores)
    print(
        f"One Dask worker took {seconds[0]:.1f} s and two {seconds[1]:.1f} s: {gain:.2f} times as fast (at "
        f"least {LEAST_GAIN}), with {'the same' if same else 'OTHER'} scores."
    )
    return same and gain >= LEAST_GAIN


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="look or dask [default: both]")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        what, folder, count = json.loads(given.child)
        start = processor_seconds()
        {"look": look, "bare_loop": bare_loop}[what](Path(folder), count)
        print(processor_seconds() - start)
        return
    with tempfile.TemporaryDirectory() as name:
        lines = write_images(folder := Path(name), given.images)
        for number in (1, 2):
            (folder / f"v{number}.onnx").write_bytes(network(number))
        met = [{"look": looks, "dask": dask}[part](folder, lines) for part in given.parts or ("look", "dask")]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
