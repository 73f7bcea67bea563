"""A study outlives its approver and its keys, and its first public key verifies all of it."""

from datetime import UTC, datetime, timedelta

import pytest
from time_machine import travel

from ledger_store import LedgerError
from medagentrx import InputError
from medagentrx.audit.replay import replay
from medagentrx.certificate import CertificateError, verify
from tests.certifying.clinic import patients
from tests.keys.authority import Authority
from tests.keys.ward import WHO, Ward
from tests.support import META, run

YEAR = timedelta(days=366)


def test_the_approver_leaves_and_the_key_is_rotated_twice_and_lost_once(tmp_path, another_machine):
    start, receipts, folders, approver = datetime.now(UTC) - 11 * YEAR, [], [], "Lead"
    # Its certificates have expired by the day of the audit.
    authority = Authority(tmp_path / "authority", until=start + 10.5 * YEAR)
    authority.clock = lambda: datetime.now(UTC)
    with authority.serving(), travel(start) as clock:
        stamped = "--timestamps", authority.url, "--timestamps-root", authority.root
        ward = Ward.begun(tmp_path, "--checks-a-year", 1, *stamped)
        first = ward.first_key
        for year in range(1, 11):
            clock.shift(YEAR)
            if year in (2, 8):
                receipts.append(ward.study.rotate_key(**WHO).receipt)
            if year == 4:
                ward.replace_lead(approver := "Successor")
            if year == 6:
                ward.signing_key.unlink()
                with pytest.raises(LedgerError, match="key recover"):
                    ward.study.roll_back(**WHO)
                receipts.append(ward.study.recover_key(ward.safe, **WHO).receipt)
                ward.study.roll_back(**WHO)
            if year > 1:
                ward.study.add_data(patients(2000, year, f"y{year}-").drop(columns="late"))
            weights = [1, 0.5 + year / 1000, 0.4]
            if year in (1, 6, 9):
                receipts.append(ward.study.submit(model=ward.model("try", weights), model_meta=META).receipt)
            checked = ward.check(f"v{year}", weights)
            assert checked.verdict == "PENDING", checked.explanation.summary
            if year == 4:
                with pytest.raises(InputError, match="not one of the plan's approvers"):
                    ward.sign(checked, "Lead")
                authority.left = 0
                with pytest.raises(LedgerError, match="gave no stamp"):
                    ward.sign(checked, approver)
                authority.left = 100
            receipts.append(ward.sign(checked, approver).receipt)
            folders.append(folder := ward.export(f"year-{year}"))
            assert verify(
                folder / "model.onnx", folder / "certificate.json", first, status=folder / "status.json"
            )

    bundle = tmp_path / "bundle.zip"
    assert run("ledger", "export", ward.ledger, "--out", bundle).code == 0
    today = ward.export("today") / "status.json"
    another_machine()
    found = replay(bundle, public_key=first, receipts=receipts)
    assert (found.looks, found.checks, found.corrections, found.stamps.count) == (3, 10, (), 40)
    second, third, fourth = found.verified.later_keys

    def gate(folder, **source):
        return verify(folder / "model.onnx", folder / "certificate.json", first, **source)

    certificates = [gate(folder, offline=True) for folder in folders]
    assert [each.signed_by for each in certificates] == [first, *[second] * 4, *[third] * 2, *[fourth] * 3]
    uses = [[use["replaced"] for use in each.predicate.get("recovery_key_uses", ())] for each in certificates]
    assert uses == [*[[]] * 3, *[["an approver"]] * 2, *[["an approver", "the signing key"]] * 5]
    assert gate(folders[-1], status=today).name == "v10"
    for year, folder in enumerate(folders[:-1], 1):
        with pytest.raises(CertificateError) as raised:
            gate(folder, status=today)
        assert raised.value.standing == ("withdrawn" if year == 5 else "replaced")
