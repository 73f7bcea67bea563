"""Classifiers of ECGs, of CT series and of notes each reach a certificate."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from tests.files.making import image_bytes, record, series
from tests.files.networks import linear
from tests.support import META, run

LENIENT = {"margin": 0.15, "max_gain": 1, "max_shift": 1, "seal": 0.8, "seed": 0, "quiet": True}
BIASES = 1.5, 0
"""The poor model's risks are far too high, so a few hundred cases can show that the true one's are better."""


@pytest.fixture(autouse=True)
def no_forecast(monkeypatch):
    monkeypatch.setattr("medagentrx.power.advice._DRAWS", 2)


def certified(folder, table, models, scores, **options):
    """`scores` are the two models' own, as NumPy gives them."""
    table.to_csv(folder / "cases.csv", index=False)
    study = Study.create(
        folder / "cases.csv", out=folder / "study", current_model=models[0], **LENIENT | options
    )
    result = study.check(model=models[1], model_meta=META)
    sealed = table["row_id"].astype(str).isin(pd.read_parquet(folder / "study/release.parquet")["row_id"])
    first, second = (roc_auc_score(table["y_true"][sealed], each[sealed]) for each in scores)
    assert (result.verdict, result.criteria[0].estimate) == (
        "ACCEPTED",
        pytest.approx(second - first, abs=1e-3),
    )
    assert result.certificate and replay(folder / "study/ledger.jsonl").checks == 1
    return study


def networks(shape, weights):
    return [linear(shape, each, bias=bias) for each, bias in zip(weights, BIASES, strict=True)]


def cases(shape, count, unit):
    """Arrays, their table, and the weights and scores of a poor model and of the true one."""
    rng = np.random.default_rng(0)
    values = (unit * rng.normal(size=(count, *shape))).round(2 if unit < 10 else 0)
    true = 2.5 * rng.normal(size=shape) / unit / np.sqrt(np.prod(shape))
    weights = 0.3 * true * (rng.random(shape) < 0.6), true
    scores = [expit((values * each).reshape(count, -1).sum(axis=1)) for each in weights]
    table = pd.DataFrame(
        {"row_id": [f"C{n}" for n in range(count)], "y_true": (rng.random(count) < scores[1]) * 1}
    )
    return values, table, weights, scores


def test_an_ecg_classifier(tmp_path):
    signals, table, weights, scores = cases((60, 2), 260, 1)
    table["ecg"] = [record(tmp_path, each, f"r{n}").name for n, each in enumerate(signals)]
    certified(tmp_path, table, networks("N,2,60", [each.T for each in weights]), scores, files="ecg")


def test_a_classifier_of_ct_series(tmp_path):
    volumes, table, weights, scores = cases((3, 5, 4), 260, 100)
    table["ct"] = [series(tmp_path / f"s{n}", each).name for n, each in enumerate(volumes)]
    certified(tmp_path, table, networks("N,1,3,5,4", weights), scores, files="ct")


def test_a_classifier_of_notes(tmp_path):
    rng, words = np.random.default_rng(0), np.array([f"word{n}" for n in range(40)])
    said = rng.random((1500, 40)) < 0.3
    y = rng.random(1500) < expit((said - 0.3) @ rng.normal(size=40))
    table = pd.DataFrame(
        {"row_id": range(1500), "note": [" ".join(words[row]) for row in said], "y_true": y * 1}
    )
    own, table = table[:1000], table[1000:]
    models = [
        make_pipeline(make_column_transformer((CountVectorizer(), "note")), LogisticRegression(C=0.3)).fit(
            own[["note"]][:rows], own["y_true"][:rows]
        )
        for rows in (150, 1000)
    ]
    certified(tmp_path, table, models, [each.predict_proba(table)[:, 1] for each in models], inputs="note")


def test_known_answers_and_logged_scores_prove_the_reading_of_images(tmp_path):
    values, table, weights, _ = cases((6, 5), 300, 30)
    images = np.clip(values + 128, 0, 255).astype(np.uint8)
    weights = [each - each.mean() for each in weights]
    scores = [expit((images * w).sum(axis=(1, 2)) + b) for w, b in zip(weights, BIASES, strict=True)]
    table = table.assign(image=[f"{n}.png" for n in range(300)], y_score=scores[0])
    table["y_true"] = (np.random.default_rng(1).random(300) < scores[1]) * 1
    for name, each in zip(table["image"], images, strict=True):
        (tmp_path / name).write_bytes(image_bytes(each))
    models = networks("N,1,6,5", weights)
    study = certified(tmp_path, table[:280], models, [each[:280] for each in scores], files="image")
    answers, model = tmp_path / "answers.csv", tmp_path / "v2.onnx"
    model.write_bytes(models[1].content)
    table[280:][["image", "y_score"]].to_csv(answers, index=False)
    with pytest.raises(InputError, match="does not give its known answers"):
        study.submit(model=model, model_meta=META, known_answers=answers)
    table[280:][["image"]].assign(y_score=scores[1][280:]).to_csv(answers, index=False)
    ran = run("submit", tmp_path / "study/change-plan.yaml", "--model", model, "--known-answers", answers)
    assert "Looks: 1 used" in ran.out
