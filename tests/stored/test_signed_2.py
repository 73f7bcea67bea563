"""A stored bundle with each kind of signature, so that the words which were signed can never change.

It has a decline, a signed revision, a passkey's approval, time stamps, a rotation, and both uses of the
recovery key. Never write it again: add a folder. Its data are synthetic, and its keys guard nothing.
"""

from pathlib import Path

from medagentrx.audit.replay import replay

STORED = Path(__file__).with_name("signed-2")
FIRST_KEY = "1a1e3408ca09a5453d41535e00ca7f2698460e362aec26f8991cfddbbcd8455c"


def test_the_first_public_key_still_verifies_it_all():
    receipts = (STORED / "receipts.txt").read_text().split()
    found = replay(STORED / "bundle.zip", public_key=FIRST_KEY, receipts=receipts)
    assert (found.checks, found.corrections, found.on_trust, found.stamps.count) == (2, (), (), 5)
    assert (found.verified.entries, len(found.verified.later_keys)) == (13, 2)
