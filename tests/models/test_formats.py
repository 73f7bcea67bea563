"""Every format, through a real worker: its scores are its library's own."""

import hashlib
import subprocess
import sys

import joblib
import pytest
from scipy.special import expit

from medagentrx.models import Input, Model, Runner, UnapprovedInputs, made_up_rows
from medagentrx.models.worker.formats import formats
from medagentrx.outcomes.tasks.binary import BINARY
from tests.models.examples import CATEGORIES, FRAME, Y, as_onnx, assert_same, batch, pipeline, program
from tests.models.sandboxes import needs_sandbox

X = FRAME.drop(columns="stage")


def onnx_example(path):
    fitted = pipeline().fit(X, Y)
    path.write_bytes(as_onnx(fitted, X).content)
    return fitted.predict_proba(X)[:, 1]


def skops_example(path):
    from skops import io

    io.dump(fitted := pipeline().fit(X, Y), path)
    return fitted.predict_proba(X)[:, 1]


def pickle_example(path):
    joblib.dump(fitted := pipeline().fit(X, Y), path, compress=3)
    return fitted.predict_proba(X)[:, 1]


def xgboost_example(path):
    from xgboost import XGBClassifier

    fitted = XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1).fit(CATEGORIES, Y)
    fitted.save_model(path.with_suffix(".json"))
    path.with_suffix(".json").rename(path)
    return fitted.predict_proba(CATEGORIES)[:, 1]


def lightgbm_example(path):
    from lightgbm import LGBMClassifier

    fitted = LGBMClassifier(n_estimators=10, min_data_per_group=5, n_jobs=1, verbose=-1).fit(CATEGORIES, Y)
    fitted.booster_.save_model(path)
    return fitted.predict_proba(CATEGORIES)[:, 1]


def mlflow_example(path):
    import mlflow.sklearn

    fitted = pipeline().fit(X, Y)
    mlflow.sklearn.save_model(fitted, path, pip_requirements=[], skops_trusted_types=["numpy.dtype"])
    return fitted.predict_proba(X)[:, 1]


def program_example(path):
    code = (
        "import sys, pyarrow.parquet\n"
        "rows = pyarrow.parquet.ParquetFile(sys.argv[1]).read().to_pylist()\n"
        "scale = float(open('scale.txt').read())\n"
        "scores = [r['age'] / scale if r['ward'] and r['serum creatinine'] else 0 for r in rows]\n"
        "print('A program may print.')\n"
        "print('y_score', *scores, sep='\\n', file=open(sys.argv[2], 'w'))"
    )
    program(path, code, "#!/usr/bin/env python3")
    (path / "scale.txt").write_text("100")
    return (FRAME["age"] / 100).where(FRAME.notna().all(axis=1), 0)


def torch_example(path):
    torch = pytest.importorskip("torch")

    class Risk(torch.nn.Module):
        def forward(self, age):
            return torch.sigmoid(age / 50 - 1)

    rows = {"age": {0: torch.export.Dim("rows")}}
    with path.open("wb") as file:
        torch.export.save(torch.export.export(Risk(), (torch.ones(2),), dynamic_shapes=rows), file)
    return expit(FRAME["age"] / 50 - 1)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_sandbox] * each.is_code) for name, each in formats().items()]
)
def test_a_format_is_told_by_its_content_and_gives_its_librarys_scores(name, tmp_path):
    path = tmp_path / "model"
    expected = globals()[f"{name}_example"](path)
    model = Model.of(path)
    assert model.format == name and Model.from_bytes(model.content) == model
    if path.is_file():
        assert model.digest == hashlib.sha256(path.read_bytes()).hexdigest()
        assert [key for key, each in formats().items() if each.recognises(model.content, {})] == [name]
    # In another order of rows and of columns, and with an input that the model does not name.
    rows = FRAME.iloc[::-1, ::-1].assign(unused=1.0)
    with Runner(model, BINARY) as runner:
        assert_same(runner.scores(batch(rows))[::-1], expected)


def test_the_guard_imports_no_models_library_and_the_worker_nothing_of_the_guard(tmp_path):
    onnx_example(tmp_path / "model")
    script = (
        "import sys; from medagentrx.models import *; from medagentrx.outcomes.tasks.binary import BINARY\n"
        "rows = made_up_rows([Input('age'), Input('ward', 'level'), Input('serum creatinine')], 3)\n"
        "assert len(run(Model.of(sys.argv[1]), [rows], BINARY)[0]) == 3\n"
        "from medagentrx.models import sandbox; import psutil\n"
        "family = psutil.Process().children(recursive=True)\n"
        "worker = family[2 * sandbox.works()]; print(*(each.path for each in worker.memory_maps()))\n"
        "print(*sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    in_worker, in_guard = ran.stdout.splitlines()
    libraries = {name for each in formats().values() for name in each.needs} | {"sklearn"}
    assert not libraries & set(in_guard.split())
    assert "onnxruntime" in in_worker
    assert not any(
        f"/{name}/" in in_worker for name in ("pandas", "ml_dtypes", "pyarrow", "cryptography", "scipy")
    )


@needs_sandbox
def test_an_estimator_with_code_of_the_callers_runs_and_is_caught_asking_for_another_column():
    model = Model.of(Leaky())
    approved = [Input("age"), Input("dnr")]
    with Runner(model, BINARY) as runner:
        rows = made_up_rows(approved, 5)
        assert_same(runner.scores(rows), 1 / rows["dnr"].to_numpy())
        with pytest.raises(UnapprovedInputs, match="`dnr`"):
            runner.scores(made_up_rows(approved[:1], 5))


@needs_sandbox
def test_a_scipy_function_is_not_sought_in_the_callers_module_that_imported_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from scipy.special import expit\n"
        "from medagentrx.models import Model\n"
        "class Mine:\n"
        "    def predict(self, rows):\n"
        "        return expit(rows['age'])\n"
        # While a module is being imported, it stands before SciPy in `sys.modules`.
        "open('model.pkl', 'wb').write(Model.of(Mine()).content)\n"
    )
    subprocess.run([sys.executable, "-c", "import mine"], cwd=tmp_path, check=True)
    rows = made_up_rows([Input("age")], 5)
    with Runner(Model.of(tmp_path / "model.pkl"), BINARY) as runner:
        assert_same(runner.scores(rows), expit(rows["age"].to_numpy()))


class Leaky:
    def predict(self, rows):
        return 1 / rows["dnr"]
