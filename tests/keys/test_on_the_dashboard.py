"""A dashboard that stays up while the study's key changes."""

from tests.keys.ward import WHO
from tests.server.dashboard.hosting import hosted, text_of


def test_it_follows_a_rotation_and_shows_a_recovery_beside_an_earlier_check(ward):
    paths = ("", f"/runs/{ward.study.releases()[0].check_entry}")
    with hosted(ward.ledger) as client:

        def said():
            return [text_of(client.get(f"/dashboard{path}").raise_for_status()) for path in paths]

        said()
        ward.study.rotate_key(**WHO)
        assert not any("recovery key" in each or "proven" in each for each in said())
        assert f"Public key {ward.first_key} Later keys" in text_of(client.get("/dashboard/verification"))
        ward.signing_key.unlink()
        ward.study.recover_key(ward.safe, **WHO)
        assert all("recovery key has been used" in each and "proven" not in each for each in said())
