"""A real OpenID Connect provider on loopback, and signing in through it."""

import threading
from contextlib import contextmanager

import httpx
import oidc_provider_mock
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import make_server

from medagentrx.server.people import GroupRole
from medagentrx.server.provider import Provider
from medagentrx.server.signing_in import SignIn

BROWSER = {"Accept": "text/html"}

# The provider's last release for Python 3.11 uses four names that Authlib's server side has since changed.
# The guard's side of Authlib is left as it is.
FlaskOAuth2Request.redirect_uri = property(lambda request: request.payload.redirect_uri)
FlaskOAuth2Request.data = property(lambda request: request.payload.data)
OpenIDCode.resolve_client_private_key = lambda self, client: self.get_jwt_config(None)["key"]
OpenIDCode.get_client_claims = lambda self, client: {"iss": self.get_jwt_config(None)["iss"]}


class Hospital:
    """The provider. It is at 127.0.0.1, and so is another site than a guard at localhost."""

    def __init__(self, url, app):
        self.url, self.app = url, app

    def add(self, subject, **claims):
        claims = {"email": f"{subject}@hospital.test"} | claims
        httpx.put(f"{self.url}/users/{subject}", json=claims, trust_env=False).raise_for_status()

    def sign_in_for(self, roles, public_url):
        """`roles` maps each group to its role."""
        rules = [GroupRole(None, role, group) for group, role in roles.items()]
        return SignIn(Provider(self.url, "medagentrx", "secret"), rules, public_url)


@contextmanager
def provider():
    app = oidc_provider_mock.app(require_nonce=True)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=(0.05,))
    thread.start()
    try:
        yield Hospital(f"http://127.0.0.1:{server.server_port}", app)
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


def way_back(client, subject, back="/dashboard"):
    """Begin in this client and sign in at the provider. Gives the address to which that leads back."""
    there = client.get("/sign-in", params={"next": back}).headers["location"]
    return client.post(there, data={"sub": subject}).headers["location"]


@contextmanager
def visiting(url, subject=None):
    """A client with cookies of its own. `arrival` is the reply to its signing in."""
    with httpx.Client(base_url=url, headers=BROWSER, timeout=120, trust_env=False) as client:
        client.arrival = subject and client.get(way_back(client, subject))
        yield client


def sign_in(page, subject):
    """In a browser that shows the dashboard's sign-in page."""
    page.route("https://cdn.jsdelivr.net/**", lambda route: route.fulfill(body=""))  # the provider's styles
    page.click("#provider")
    page.fill("input[name=sub]", subject)
    page.click("text='Authorize'")
    page.wait_for_selector("nav")
