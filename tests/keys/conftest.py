import pytest

from tests.keys.ward import Ward


@pytest.fixture(autouse=True)
def no_advice(monkeypatch):
    monkeypatch.setattr("medagentrx.power.advice.advice_on_power", lambda folder: "")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """One model is in service, and the folder `release` has it."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("medagentrx.power.advice.advice_on_power", lambda folder: "")
        ward = Ward.begun(tmp_path_factory.mktemp("keys"), "--max-updates", 4)
    assert ward.sign(ward.check("v2"))
    ward.export("release")
    return ward


@pytest.fixture
def ward(released, tmp_path):
    return released.copy(tmp_path / "ward")
