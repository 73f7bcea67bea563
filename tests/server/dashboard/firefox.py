"""Headless Firefox, through Marionette, its own protocol. Playwright drives only its own build."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.server.servers import PATIENCE, wait_for

# It must reach nothing but the test's server, so no name resolves and each of its own services is off.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.update.enabled": False,
    "browser.startup.page": 0,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "security.OCSP.enabled": 0,
    "security.remote_settings.crlite_filters.enabled": False,
    "security.remote_settings.intermediates.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.legacyUserProfileCustomizations.stylesheets": True,
    "toolkit.telemetry.enabled": False,
}


class Firefox:
    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._read()
        self.command("WebDriver:NewSession")

    def _read(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def command(self, name, **parameters):
        message = json.dumps([0, 0, name, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._read()
        assert error is None, error
        return (result or {}).get("value")

    def goto(self, url):
        self.command("WebDriver:Navigate", url=url)

    def evaluate(self, function):
        return self.command("WebDriver:ExecuteScript", script=f"return ({function})()", args=[])

    def _element(self, selector):
        return next(
            iter(self.command("WebDriver:FindElement", using="css selector", value=selector).values())
        )

    def fill(self, selector, text):
        self.command("WebDriver:ElementSendKeys", id=self._element(selector), text=text)

    def click(self, selector):
        self.command("WebDriver:ElementClick", id=self._element(selector))

    def wait_for_text(self, text):
        wait_for(lambda: text in (self.evaluate("() => document.body?.innerText") or ""))


@contextmanager
def firefox(profile):
    path = shutil.which("firefox-esr")
    if path is None:
        pytest.skip("there is no `firefox-esr` on the PATH")
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    (profile / "chrome").mkdir()  # or its window is never narrower than 500 px
    (profile / "chrome" / "userChrome.css").write_text(":root { min-width: 0 !important }")
    environment = {
        "HOME": str(profile),
        "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",
        "MOZ_CRASHREPORTER_DISABLE": "1",
    }
    command, port = (
        [path, "--headless", "--marionette", "--no-remote", "--profile", profile],
        profile / "MarionetteActivePort",
    )
    with subprocess.Popen(command, env=os.environ | environment) as process:
        try:
            wait_for(lambda: process.poll() is not None or (port.exists() and port.read_text()))
            with socket.create_connection(("127.0.0.1", int(port.read_text())), PATIENCE) as connection:
                yield Firefox(connection)
        finally:
            process.terminate()
