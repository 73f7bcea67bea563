"""A study of masks, from `init` to a certificate, and on through added, corrected and erased patients."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from medagentrx import InputError, Study
from medagentrx.audit.export import export
from medagentrx.audit.replay import replay
from tests.files.making import image_bytes
from tests.files.networks import network, threshold
from tests.records.ward import SAID, traces
from tests.server.servers import Served, in_process
from tests.support import META, run

SIDE = 20


def smoothed(cut):
    body = "a = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) d = Sub(a, cut) y = Sigmoid(d)"
    return network("float[N,1,H,W] x", "float[N,1,H,W] y", body, cut=np.float32(cut))


FIRST, GOOD, BAD = threshold(140), smoothed(115), threshold(175)


def cases(folder, count, seed):
    """Bright discs on a noisy ground. One case in twelve has none."""
    rng, (rows, columns), names = np.random.default_rng(seed), np.mgrid[:SIDE, :SIDE], []
    for kind in ("images", "masks"):
        (folder / kind).mkdir(exist_ok=True)
    for number in range(count):
        (row, column), radius = rng.uniform(6, SIDE - 6, 2), rng.uniform(2.5, 6) * bool(number % 12)
        mask = np.hypot(rows - row, columns - column) < radius
        image = np.clip(60 + 110 * mask + rng.normal(0, 25, mask.shape), 0, 255)
        names.append(f"case{seed}x{number:04}")
        for kind, values in (("images", image), ("masks", 255 * mask)):
            (folder / kind / f"{names[-1]}.png").write_bytes(image_bytes(values.astype(np.uint8)))
    table = pd.DataFrame({"row_id": [name.upper() for name in names]})
    table = table.assign(image=[f"images/{n}.png" for n in names], mask=[f"masks/{n}.png" for n in names])
    table.to_csv(folder / f"{seed}.csv", index=False)
    return table


def dice(folder, table, cut):
    """Of a plain threshold, with none of the product's code."""
    found = []
    for image, mask in zip(table["image"], table["mask"], strict=True):
        ours, theirs = np.array(Image.open(folder / image)) > cut, np.array(Image.open(folder / mask)) > 0
        found.append(2 * (ours & theirs).sum() / total if (total := ours.sum() + theirs.sum()) else 1.0)
    return np.mean(found)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    table = cases(folder, 400, 0)
    (folder / "v1.onnx").write_bytes(FIRST.content)
    options = ("--task", "segmentation", "--files", "image", "--y-true", "mask", "--max-updates", 3)
    options += ("--current-model", folder / "v1.onnx", "--seal", 0.7, "--max-gain", 1)
    ran = run("init", folder / "0.csv", *options, "--out", folder / "study")
    assert ran.code == 0, ran.err
    locked = pd.read_parquet(folder / "study/locked.parquet")["row_id"]
    return folder, table[~table["row_id"].isin(locked)]


@pytest.fixture
def study(made, tmp_path):
    shutil.copytree(made[0] / "study", tmp_path / "study")
    return Study.open(tmp_path / "study")


def test_a_worse_model_fails_and_a_better_one_is_certified(made, study, tmp_path):
    folder, sealed = made
    told = yaml.safe_load((tmp_path / "study/agent/inputs.yaml").read_text())["inputs"]
    assert [(each["name"], each["type"]) for each in told] == [("image", "file")]
    assert traces(tmp_path / "study/agent", str(folder), "case0x") == []
    assert study.submit(model=GOOD, model_meta=META).looks_used == 1

    failed = study.check(model=BAD, model_meta=META)
    gain = dice(folder, sealed, 175) - dice(folder, sealed, 140)
    assert (failed.verdict, failed.criteria[0].estimate) == ("FAILED", pytest.approx(gain))
    ledger = tmp_path / "study/ledger.jsonl"
    assert run("ledger", "report", ledger, "--entry", failed.entry, "--out", tmp_path / "report").code == 0
    assert (tmp_path / "report/report.html").read_text().count("data:image/png") == 6

    passed = study.check(model=GOOD, model_meta=META | {"version": "3"})
    assert (passed.verdict, bool(passed.certificate)) == ("ACCEPTED", True)
    assert run("dossier", tmp_path / "study/change-plan.yaml", "--out", tmp_path / "dossier").code == 0
    assert traces(tmp_path / "dossier", "data:image", "case0x") == []
    assert replay(ledger, rerun_models=True).models_rerun >= 4
    export(ledger, tmp_path / "bundle.zip")
    assert replay(tmp_path / "bundle.zip").checks == 2


def test_no_grade_is_taken_from_an_agent(made, study):
    grades = made[1][["row_id"]].assign(y_score_dice=1.0, y_score_surface_dice=1.0, y_score_failure_rate=1.0)
    assert study.submit(candidate=grades, model_meta=META).failed_checks == ("PLAN-005",)


def test_no_rehearsal_is_offered_and_its_refusal_says_why(made, study):
    assert "rehearse" not in study.readme() + study.own_status().next_step
    with pytest.raises(InputError, match=r"^The guard grades no masks of your own rows"):
        study.rehearse(made[0] / "0.csv", model=GOOD)


def test_patients_are_added_charted_corrected_and_erased(made, study, tmp_path):
    folder, ledger = made[0], tmp_path / "study/ledger.jsonl"
    table = cases(folder, 60, 1)
    table.assign(mask=table["mask"].mask(table.index < 5)).to_csv(folder / "some.csv", index=False)
    assert study.add_data(folder / "some.csv").waits
    assert study.update_data(folder / "1.csv").filled == 5
    assert (study.monitor().patients, study.status().alarms) == (60, ())
    first = study.check(model=BAD, model_meta=META)
    both = pd.concat([made[1], table])
    assert first.criteria[0].estimate == pytest.approx(dice(folder, both, 175) - dice(folder, both, 140))

    # References that are redrawn to suit the bad model let it pass only on today's records.
    (folder / "redrawn").mkdir(exist_ok=True)
    for image in both["image"]:
        marks = 255 * (np.array(Image.open(folder / image)) > 175).astype(np.uint8)
        (folder / "redrawn" / Path(image).name).write_bytes(image_bytes(marks))
    redrawn = both[["row_id"]].assign(mask=both["mask"].str.replace("masks", str(folder / "redrawn")))
    study.update_data(redrawn, accept=True, **SAID)
    second = study.check(model=BAD, model_meta=META)
    assert (second.verdict, "LIFE-009" in second.warnings) == ("PENDING", True)
    assert second.criteria[0].comparator == pytest.approx(
        dice(folder, both.assign(mask=redrawn["mask"]), 140)
    )

    gone = table["row_id"][7]
    assert f"images/{gone.lower()}.png" in " ".join(study.erase_data(gone, **SAID).messages)
    assert traces(tmp_path / "study", gone, gone.lower()) == []
    assert study.check(model=GOOD, model_meta=META | {"version": "3"}, end_checks=[second.entry]).criteria
    assert replay(ledger).checks == 3


def test_an_image_that_was_saved_again_is_no_new_patient(made, study, tmp_path):
    folder, sealed = made
    table = cases(folder, 30, 2)
    Image.open(folder / sealed["image"].iloc[3]).save(folder / table["image"][4], optimize=True)
    with pytest.raises(InputError, match="that the release set has already"):
        study.add_data(folder / "2.csv")
    result = study.check(model=GOOD, model_meta=META, manifest=folder / "2.csv")
    assert result.failed_checks == ("DATA-002",)


def test_a_changed_file_stops_a_request_for_free_until_it_is_put_back(made, study):
    path = made[0] / made[1]["image"].iloc[0]
    kept = path.read_bytes()
    try:
        path.write_bytes(image_bytes(np.zeros((SIDE, SIDE), np.uint8)))
        with pytest.raises(InputError, match="changed"):
            study.check(model=GOOD, model_meta=META)
    finally:
        path.write_bytes(kept)
    assert study.status().checks_used == 0
    assert study.check(model=GOOD, model_meta=META).verdict == "ACCEPTED"


def test_a_changed_reference_stops_a_request_for_free(made, study):
    path = made[0] / made[1]["mask"].iloc[0]
    kept = path.read_bytes()
    try:
        path.unlink()
        with pytest.raises(InputError, match=path.name):
            study.check(model=GOOD, model_meta=META)
    finally:
        path.write_bytes(kept)
    assert study.status().checks_used == 0


FAULTS = {
    "corrupt": ("image", lambda: image_bytes(np.zeros((SIDE, SIDE), np.uint8))[:40], "cannot be used"),
    "another grid": ("mask", lambda: image_bytes(np.zeros((SIDE, 9), np.uint8)), "another grid"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_refused_with_its_row(study, tmp_path, fault):
    (column, content, message), table = FAULTS[fault], cases(tmp_path, 12, 3)
    (tmp_path / table[column][2]).write_bytes(content())
    with pytest.raises(InputError, match=f"{message}.*data row 3"):
        study.add_data(tmp_path / "3.csv")


def test_a_server_reads_no_file_outside_the_roots(made, study, tmp_path):
    folder, served = made[0], Served(tmp_path / "study/ledger.jsonl")
    inside, outside = cases(folder, 30, 4), cases(tmp_path, 30, 5)
    Image.open(folder / made[1]["image"].iloc[0]).save(tmp_path / outside["image"][1])
    with (
        served.closing,
        in_process(tmp_path / "study/change-plan.yaml", "--pad", 0) as process,
        Study.open(process.url, token=served.tokens["supervisor"]) as remote,
    ):
        for path in (tmp_path / outside["image"][0], f"../{tmp_path.name}/{outside['image'][0]}"):
            with pytest.raises(InputError, match="outside"):
                remote.add_data(inside.assign(image=[str(path), *inside["image"][1:]]))
        assert remote.add_data(inside).rows == 30
        # The training files are read on the caller's side, and only their signatures are sent.
        assert remote.check(model=GOOD, model_meta=META, manifest=tmp_path / "5.csv").failed_checks == (
            "DATA-002",
        )
        assert remote.check(model=GOOD, model_meta=META).verdict == "ACCEPTED"
