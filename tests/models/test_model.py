"""A model's bytes, a folder's archive, and made-up rows."""

import io
import os
import pickle
import sys
import tarfile
import threading

import pytest
from sklearn.ensemble import RandomForestClassifier

from medagentrx import InputError
from medagentrx.models import Input, Model, ModelFailure, limits, made_up_rows
from medagentrx.models.archive import files_in
from tests.models.examples import FRAME, Y, pipeline, program

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links and an executable bit")


def folder_of(path, names):
    program(path, "true")
    for name in names:
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(name)
    return path


@posix
def test_a_folders_digest_depends_on_names_contents_and_the_executable_bit_alone(tmp_path):
    names = ["b", "a/é", "a/" + "long" * 40]
    one, other = folder_of(tmp_path / "one", names), folder_of(tmp_path / "other", names[::-1])
    os.utime(other / "b", (0, 0))
    (other / "b").chmod(0o600)
    model = Model.of(one)
    assert model == Model.of(str(other)) and Model.of(model) is model
    assert files_in(model.content) == {"predict": True} | dict.fromkeys(names, False)
    # Certificates hold this digest, so the packing must never change.
    assert model.digest == "269163a2a8f4fea798eeb0f8f04bb50dadf517dc8f4971124a4ef8d5d1e941b2"
    (other / "b").chmod(0o700)
    assert Model.of(other).digest != model.digest


@posix
@pytest.mark.parametrize(
    ("target", "words"), [("../outside", "link out"), (".", "loop"), ("gone", "dead link")]
)
def test_a_link_may_only_stand_for_something_in_the_folder(tmp_path, target, words):
    (tmp_path / "outside").write_text("labels")
    folder = folder_of(tmp_path / "model", ["a/b"])
    (folder / "c").symlink_to("a")
    assert "c/b" in files_in(Model.of(folder).content)
    (folder / "link").symlink_to(target)
    with pytest.raises(InputError, match=words):
        Model.of(folder)


def archive(*members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, kind in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o755
            tar.addfile(member)
    return packed.getvalue()


@pytest.mark.parametrize(
    "member",
    [
        *((name, tarfile.REGTYPE) for name in ("../up", "/absolute", "predict")),
        *(
            ("odd", kind)
            for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE, tarfile.GNUTYPE_SPARSE)
        ),
    ],
)
def test_an_uploaded_archive_holds_only_plain_files_inside_it(member):
    assert Model.from_bytes(archive(("./predict", tarfile.REGTYPE))).format == "program"
    with pytest.raises(InputError, match=f"holds '{member[0]}'"):
        Model.from_bytes(archive(("./predict", tarfile.REGTYPE), member))


@posix
def test_a_model_that_is_cut_short_too_large_or_unknown_is_refused(tmp_path, monkeypatch):
    folder = folder_of(tmp_path / "model", ["a", "b"])
    content = Model.of(folder).content
    for data, words in ((content[:600], "damaged"), (b"", "no known format"), (b"row_id,y_score", "ONNX")):
        with pytest.raises(InputError, match=words):
            Model.from_bytes(data)
    for name in ("MODEL_BYTES", "MODEL_FILES"):
        with monkeypatch.context() as patch:
            patch.setattr(limits, name, 2)
            for read in (lambda: Model.of(folder), lambda: Model.from_bytes(content)):
                with pytest.raises(InputError, match="over the limit"):
                    read()
    (folder / "predict").chmod(0o644)
    for source, words in ((folder, "chmod"), (tmp_path / "gone", "cannot be read"), (FRAME, "not DataFrame")):
        with pytest.raises(InputError, match=words):
            Model.of(source)


def test_nothing_is_unpickled_to_tell_the_format():
    assert Model.from_bytes(b"\x80\x04cnot_installed\nModel\n.").format == "pickle"


def test_an_estimator_is_saved_as_the_same_pickle_each_time():
    one, other = (pipeline(RandomForestClassifier(3, random_state=0)).fit(FRAME, Y) for _ in range(2))
    model = Model.of(one)
    expected = one.predict_proba(FRAME)
    assert model.format == "pickle" and model == Model.of(one) == Model.of(other)
    assert (pickle.loads(model.content).predict_proba(FRAME) == expected).all()
    with pytest.raises(InputError, match="not fitted"):
        Model.of(pipeline())
    one.lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be pickled"):
        Model.of(one)


def test_made_up_rows_hold_each_level_and_gaps_only_where_there_are_some():
    columns = [
        Input("age"),
        Input("lab", missing=True),
        Input("flag", levels=(0, 1)),
        Input("sex", "level", ("F", "M")),
        Input("ward", "level", ("icu",), missing=True),
    ]
    rows = made_up_rows(columns, 20)
    assert rows.equals(made_up_rows(columns, 20)) and rows.shape == (20, 5)
    found = {name: set(values) for name, values in rows.to_pydict().items()}
    assert found == {
        "age": set(range(1, 11)),
        "lab": {*range(1, 11), None},
        "flag": {0, 1},
        "sex": {"F", "M"},
        "ward": {"icu", None},
    }
    assert list(map(str, rows.schema.types)) == ["double"] * 3 + ["string"] * 2


def test_a_failure_survives_a_trip_between_processes():
    failure = pickle.loads(pickle.dumps(ModelFailure("crash", "why")))
    assert (failure.kind, failure.detail) == ("crash", "why")
