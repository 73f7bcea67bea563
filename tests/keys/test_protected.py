"""A signing key under a passphrase, or inside SoftHSM."""

import subprocess

import pytest

from ledger_store import LedgerError, encryption, hardware, signer
from ledger_store.head import public_hex, public_pem, read_signing_key
from ledger_store.writer import Writer
from medagentrx.audit.replay import replay
from medagentrx.certificate import verify
from tests.keys.ward import WHO
from tests.ledger_store.ledgers import Kinds, add, beside, kinds
from tests.support import META, run

MODULE = "/usr/lib/softhsm/libsofthsm2.so"


@pytest.fixture(scope="session")
def tokens(tmp_path_factory):
    """The module reads its configuration once in a process."""
    folder = tmp_path_factory.mktemp("tokens")
    (folder / "conf").write_text(f"directories.tokendir = {folder}\n")
    command = "softhsm2-util --init-token --free --label ward --pin 1234 --so-pin 5678"
    subprocess.run(command.split(), env={"SOFTHSM2_CONF": folder / "conf"}, check=True, capture_output=True)
    return folder


@pytest.fixture
def token(tokens, monkeypatch, tmp_path):
    for name, value in {
        "SOFTHSM2_CONF": tokens / "conf",
        hardware.MODULE: MODULE,
        hardware.PIN: 1234,
    }.items():
        monkeypatch.setenv(name, str(value))
    return f"pkcs11:token=ward;object={tmp_path.name}"


def test_an_encrypted_key_stays_encrypted_and_openssl_reads_it(ward, monkeypatch):
    assert encryption.PASSPHRASE in ward.run("key", "rotate", "--encrypt").err
    monkeypatch.setenv(encryption.PASSPHRASE, "five unrelated words")
    assert ward.run("key", "rotate", "--encrypt").code == 0
    third = ward.study.rotate_key(**WHO).public_key

    def openssl(*arguments):
        return subprocess.run(["openssl", *arguments, "-in", ward.signing_key], capture_output=True).stdout

    assert openssl("pkey", "-pubout", "-passin", f"env:{encryption.PASSPHRASE}") == public_pem(third)
    assert b":PBKDF2" in openssl("asn1parse") and b":%06X" % 600_000 in openssl("asn1parse")
    monkeypatch.setenv(encryption.PASSPHRASE, "a guess")
    assert "does not open with that passphrase" in ward.run("rollback").err
    monkeypatch.delenv(encryption.PASSPHRASE)
    assert f"Set {encryption.PASSPHRASE}" in ward.run("rollback").err
    assert run("ledger", "replay", ward.ledger, "--public-key", ward.first_key).code == 0
    assert ward.run("key", "recover", "--recovery-key", ward.safe).code == ward.run("rollback").code == 0


def test_a_person_at_a_terminal_types_a_new_passphrase_twice_and_a_known_one_once(ward, monkeypatch):
    typed = iter(["one", "another", "words", "words", "words"])
    monkeypatch.setattr(encryption, "ROUNDS", 1000)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda prompt: next(typed))
    assert "not typed the same twice" in ward.run("key", "rotate", "--encrypt").err
    assert ward.run("key", "rotate", "--encrypt").code == 0
    monkeypatch.setattr(signer, "_typed", {})
    assert ward.run("key", "rotate").code == 0
    assert next(typed, None) is None


def test_a_study_moves_into_a_token_and_goes_on_from_there(ward, token):
    assert ward.run("key", "rotate", "--token-key", token).code == 0
    assert ward.signing_key.read_text() == f"{token}\n"
    ward.study.submit(model=ward.model("v4"), model_meta=META)
    assert ward.sign(ward.check("v3", [1, 0.49, 0.4]))
    assert "--token-key" in ward.run("key", "rotate").err
    third = ward.study.rotate_key(**WHO, token_key=f"{token}-2").public_key
    folder = ward.export("new")
    assert verify(folder / "model.onnx", folder / "certificate.json", ward.first_key).signed_by == third
    assert replay(ward.ledger, public_key=ward.first_key).looks == 1
    with read_signing_key(ward.signing_key)._session() as (pkcs11, session):
        key = session.get_key(pkcs11.ObjectClass.PRIVATE_KEY, label=f"{token.rpartition('=')[2]}-2")
        with pytest.raises(pkcs11.AttributeSensitive):
            key[pkcs11.Attribute.VALUE]


def test_a_tokens_salts_tell_its_own_unsigned_line_from_a_forged_one(tmp_path, token):
    path = tmp_path / "ledger.jsonl"
    public = run("key", "new", beside(path, "signing-key"), "--token-key", token).out.strip()
    add(Writer(path, Kinds))
    head = beside(path, "head").read_bytes()
    add(Writer(path, Kinds), "true")
    beside(path, "head").write_bytes(head)
    assert kinds(path) == ["note", "note"] and public.encode() in head
    path.write_bytes(path.read_bytes().replace(b'"true"', b'"forged"'))
    with pytest.raises(LedgerError, match="not written with the ledger's key"):
        kinds(path)


def test_each_fault_of_a_token_is_named_and_a_folder_cannot_choose_the_module(tmp_path, token, monkeypatch):
    public = run("key", "new", file := tmp_path / "key", "--token-key", token).out.strip()
    for text, changed, said in (
        (f"{token}?module-path={MODULE}", {}, "with nothing else"),
        (f"{token}-absent", {}, "NoSuchKey"),
        (token.replace("=ward", "=absent"), {}, "NoSuchToken"),
        (token, {hardware.PIN: "0000"}, "refuses that PIN"),
        (token, {hardware.PIN: ""}, f"Set {hardware.PIN}"),
        (token, {hardware.MODULE: ""}, f"Set {hardware.MODULE}"),
        (token, {hardware.MODULE: str(tmp_path / "absent.so")}, "cannot be used"),
    ):
        file.write_text(text)
        with monkeypatch.context() as patched, pytest.raises(LedgerError, match=said):
            for name, value in changed.items():
                patched.setenv(name, value)
            read_signing_key(file)
    assert public_hex(read_signing_key(file)) == public


def test_the_variables_keep_their_documented_names():
    found = encryption.PASSPHRASE, hardware.MODULE, hardware.PIN
    assert found == tuple(f"MEDAGENTRX_{each}" for each in ("KEY_PASSPHRASE", "PKCS11_MODULE", "PKCS11_PIN"))


@pytest.mark.parametrize(
    "uri",
    ["pkcs11:token=ward", "pkcs11:token=ward;object=", "token=ward;object=a", "pkcs11:token=a;object=b;id=c"],
)
def test_a_key_in_a_token_is_named_in_just_one_way(uri):
    with pytest.raises(LedgerError, match="with nothing else"):
        hardware.TokenKey(uri)


def test_a_key_is_made_once_and_can_never_leave_its_token(token):
    key = hardware.TokenKey(token, create=True)
    assert public_hex(hardware.TokenKey(token, create=True)) == public_hex(key)
    with key._session() as (pkcs11, session):
        private = session.get_key(pkcs11.ObjectClass.PRIVATE_KEY, label=token.rpartition("=")[2])
        assert private[pkcs11.Attribute.ALWAYS_SENSITIVE] and private[pkcs11.Attribute.NEVER_EXTRACTABLE]


def test_a_token_whose_signatures_are_wrong_or_vary_is_refused(token, monkeypatch):
    key = hardware.TokenKey(token, create=True)
    key._public = hardware.TokenKey(f"{token}-other", create=True).public_key()
    with pytest.raises(LedgerError, match="not one Ed25519 key"):
        key.sign(b"a head")
    monkeypatch.setattr(hardware.TokenKey, "sign", lambda *_: object())
    with pytest.raises(LedgerError, match="adds chance"):
        hardware.TokenKey(token)


def test_a_wrong_pin_reaches_the_token_once(token, monkeypatch):
    monkeypatch.setenv(hardware.PIN, "1111")
    monkeypatch.setattr(hardware, "_refused", set())
    for _ in range(2):
        with pytest.raises(LedgerError, match="refuses that PIN"):
            hardware.TokenKey(token)
        monkeypatch.setattr("pkcs11.lib", pytest.fail)
