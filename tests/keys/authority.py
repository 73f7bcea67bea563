"""A time-stamp authority on loopback. OpenSSL makes each stamp."""

import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

CONFIGURATION = """\
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
"""


def _certificate(name, key, issuer, issuer_key, until, extension):
    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    start = datetime(2000, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(
        named(issuer), named(name), key.public_key(), x509.random_serial_number(), start, until
    )
    return (
        builder.add_extension(extension, critical=True).sign(issuer_key, SHA256()).public_bytes(Encoding.PEM)
    )


class Authority:
    """`clock` gives its time, if that is not the machine's. It fails once it has given `left` more stamps."""

    def __init__(self, folder, until=None):
        folder.mkdir(exist_ok=True)
        self.folder, self.root, self.url, self.clock, self.left = folder, folder / "root.pem", "", None, 10**6
        until = until or datetime.now(UTC) + timedelta(days=3650)
        root, signer = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self.root.write_bytes(
            _certificate("Root", root, "Root", root, until, x509.BasicConstraints(True, None))
        )
        usage = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.TIME_STAMPING])
        (folder / "signer.pem").write_bytes(_certificate("Stamps", signer, "Root", root, until, usage))
        (folder / "signer.key").write_bytes(
            signer.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )
        (folder / "serial").write_text("01\n")
        (folder / "tsa.cnf").write_text(CONFIGURATION)

    def reply(self, query):
        (self.folder / "query").write_bytes(query)
        clock = ["faketime", f"{self.clock():%Y-%m-%d %H:%M:%S} UTC"] if self.clock else []
        command = [*clock, "openssl", "ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, check=True).stdout

    @contextmanager
    def serving(self):
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                query = self.rfile.read(int(self.headers["Content-Length"]))
                if authority.left <= 0:
                    self.send_error(503)
                    return
                authority.left -= 1
                reply = authority.reply(query)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_):
                pass

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()
