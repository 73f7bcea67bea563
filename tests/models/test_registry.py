"""Models that are named by MLflow's URIs, in a real registry."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

from medagentrx import InputError
from medagentrx.models import Model
from medagentrx.registry import versioned
from tests.models.sandboxes import needs_sandbox
from tests.server.servers import in_thread
from tests.support import META, cohort, run

INPUTS = ["risk", "blur"]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Version 1 is a blurred model, and version 2, the champion, a better one. A run has both."""
    import mlflow

    folder, own = tmp_path_factory.mktemp("registry"), cohort(3000, seed=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        client = mlflow.MlflowClient()
        logged = client.create_run(client.create_experiment("sepsis", str(folder / "artifacts"))).info.run_id
        client.create_registered_model("sepsis")
        for name, blur in {"v1": 0.7, "v2": 0}.items():
            model = LogisticRegression().fit(own[INPUTS], own.y_true)
            model.coef_[0, 1] += blur
            mlflow.sklearn.save_model(
                model, folder / name, pip_requirements=[], serialization_format="pickle"
            )
            client.log_artifacts(logged, str(folder / name), name)
            client.create_model_version("sepsis", f"runs:/{logged}/{name}", logged)
            (folder / f"{name}.onnx").write_bytes(to_onnx(model, np.zeros((1, 2), "f")).SerializeToString())
        client.log_artifact(logged, str(folder / "v1.onnx"))
        client.set_registered_model_alias("sepsis", "champion", "2")
        yield SimpleNamespace(folder=folder, run=logged, client=client)


def test_each_uri_gives_the_bytes_that_were_saved(registry):
    uris = "models:/sepsis@champion", "models:/sepsis/2", "models:/sepsis/latest", f"runs:/{registry.run}/v2"
    assert {Model.of(uri).digest for uri in uris} == {Model.of(registry.folder / "v2").digest}
    assert Model.of("models:/sepsis/1").digest == Model.of(registry.folder / "v1").digest
    assert {*map(versioned, uris)} == {"models:/sepsis/2", uris[-1]}


def test_no_empty_registry_is_made_where_there_is_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(InputError, match=r"there is no registry.*MLFLOW_TRACKING_URI"):
        Model.of("models:/sepsis@champion")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("uri", ["models:/sepsis@nobody", "models:/sepsis/9", "models:/", "runs:/absent/v1"])
def test_an_unknown_model_is_bad_input(registry, uri):
    with pytest.raises(InputError, match=r"cannot be fetched.*MLFLOW_TRACKING_URI"):
        Model.of(uri)


def test_a_path_is_never_taken_for_a_uri(registry):
    with pytest.raises(InputError, match="Check the path"):
        Model.of(Path("models:/sepsis@champion"))


@needs_sandbox
def test_an_alias_that_moves_carries_no_answer_with_it(registry, tmp_path, monkeypatch):
    def point_at(version):
        registry.client.set_registered_model_alias("sepsis", "next", version)

    monkeypatch.chdir(tmp_path)
    cohort(3000)[["row_id", "y_true", *INPUTS]].to_csv("cohort.csv", index=False)
    Path("model.yaml").write_text(json.dumps(META))
    uri, options = "models:/sepsis@next", ("--inputs", "risk,blur", "--max-gain", 1, "--max-shift", 1)
    assert run("init", "cohort.csv", "--current-model", f"runs:/{registry.run}/v1.onnx", *options).code == 0

    point_at("2")
    site = SimpleNamespace(plan=tmp_path / "change-plan.yaml", ledger=tmp_path / "ledger.jsonl")
    with in_thread(site, pad=0) as served:
        meta = "model.json", json.dumps(META), "application/json"
        for part, said in (((None, uri), "opens no path or URL"), (("model", uri), "no known format")):
            reply = served.request("agent", "POST", "/v1/looks", files={"model": part, "model_meta": meta})
            assert said in reply.text
        check = "check", "--model", uri, "--request-id", "one", "--url", served.url
        checked = run(*check, "--token", served.tokens["supervisor"])
        assert checked.code == 0 and f"{uri} is now models:/sepsis/2" in checked.err, checked
        gate = "--public-key", "public-key.txt", "--certificate", "release/certificate.json"
        assert run("model", "export", "--out", "release").code == 0
        assert run("model", "verify", uri, *gate).code == 0

        point_at("1")
        retried = run(*check, "--token", served.tokens["supervisor"])
        assert retried.code == 3 and "request" in retried.err, retried
    assert "not the model that was certified" in run("model", "verify", uri, *gate).err
