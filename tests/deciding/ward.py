"""A study with approvers, and a passkey in software, written from WebAuthn's specification."""

import base64
import hashlib
import html
import json
import os
import re
from urllib.parse import urlsplit

import cbor2
import yaml
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from scipy.special import expit

from medagentrx import Study
from medagentrx.plan.passkeys import Passkey
from tests.support import Site, cohort, run, scored

TABLE = cohort(1200)
ORIGIN = "https://guard.example.org"
PRESENT, VERIFIED, WITH_KEY = 0x01, 0x04, 0x40


def model(number):
    """Each is clearly better than the previous one, and no two have the same scores."""
    return scored(TABLE, expit(TABLE["risk"] + number / 1000))


class Device:
    def __init__(self, origin=ORIGIN):
        self.origin, self.id, self._key = origin, os.urandom(16), ec.generate_private_key(ec.SECP256R1())
        point = self._key.public_key().public_numbers()
        self.cose = cbor2.dumps({1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)})
        self.passkey = Passkey(origin, self.id, self.cose)

    def _data(self, kind, challenge, origin, flags):
        client = {"type": f"webauthn.{kind}", "challenge": challenge, "origin": origin or self.origin}
        host = hashlib.sha256(urlsplit(self.origin).hostname.encode()).digest()
        return host + bytes([flags]) + bytes(4), json.dumps(client).encode()

    def make(self, challenge, origin=None, flags=PRESENT | VERIFIED):
        data, client = self._data("create", challenge, origin, flags | WITH_KEY)
        data += bytes(16) + len(self.id).to_bytes(2) + self.id + self.cose
        made = cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data})
        return f"passkey {self.id.hex()} {client.hex()} {made.hex()}"

    def sign(self, challenge, origin=None, flags=PRESENT | VERIFIED):
        data, client = self._data("get", challenge, origin, flags)
        signed = self._key.sign(data + hashlib.sha256(client).digest(), ec.ECDSA(hashes.SHA256()))
        return f"passkey {data.hex()} {client.hex()} {signed.hex()}"


def in_base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def challenge_on(page):
    return json.loads(html.unescape(re.search(r'data-options="(.*?)"', page.text)[1]))["challenge"]


def hidden_on(page):
    found = re.findall(r'<input type="hidden" name="(\w+)" value="(.*?)">', page.text)
    return {name: html.unescape(value) for name, value in found}


class Ward(Site):
    """`files` and `passkeys` name the approvers who sign with each."""

    def __init__(self, folder, files=(), passkeys=(), release=1, **plan):
        folder.mkdir(exist_ok=True)
        self.keys = {name: folder / f"{name}.key" for name in files}
        self.devices = {name: Device() for name in passkeys}
        named = {name: run("key", "new", path).out.strip() for name, path in self.keys.items()}
        named |= {name: str(device.passkey) for name, device in self.devices.items()}
        approvals = {"approvals": {"release": release, "approvers": named}} if named else {}
        super().__init__(folder, TABLE, max_updates=9, **approvals, **plan)

    @property
    def study(self):
        return Study.open(self.plan)

    def held(self, number, by="Scientist", **options):
        meta = {"version": f"2.{number}", "modification_id": "M1"}
        result = self.check(model(number), meta, by=by, **options)
        assert result.verdict == "PENDING", result
        return result

    def approve(self, entry, by, **options):
        return self.study.approve(by=by, reason="Read.", key=self.keys.get(by), entry=entry, **options)

    def decline(self, entry, by, reason="It misses the frail."):
        return self.study.decline(by=by, reason=reason, key=self.keys.get(by), entry=entry)

    def revise(self, change, **options):
        plan = yaml.safe_load(self.plan.read_text())
        change(plan)
        plan["plan"]["revision"] += 1
        self.plan.write_text(yaml.safe_dump(plan))
        return self.study.adopt_plan(by="Custodian", reason="The margin was too tight.", **options)

    def propose(self):
        return self.revise(lambda plan: plan["performance"]["criteria"][0].update(margin=0.05))
