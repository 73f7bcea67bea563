"""A real TLS proxy on loopback, set up as docs/guides/custodian/deployment.md says."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.server.servers import wait_for
from tests.server.test_process import certificate as self_signed

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


@contextmanager
def proxy(folder, upstream, port=0):
    """nginx with the manual's own text. Only its ports and the paths of its certificate are changed."""
    if NGINX is None:
        pytest.skip("there is no `nginx`")
    manual = (Path(__file__).parents[3] / "docs/guides/custodian/deployment.md").read_text()
    (text,) = re.findall(r"^```nginx\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    with socket.create_server(("127.0.0.1", port)) as free:
        port = free.getsockname()[1]
    pem = self_signed(folder / "tls.pem")
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "http://127.0.0.1:8750": upstream,
        "/etc/ssl/guard/fullchain.pem": pem,
        "/etc/ssl/guard/key.pem": pem,
    }.items():
        assert text.count(old) == 1
        text = text.replace(old, str(new))
    scratch = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid;"
        f"events {{}} http {{ access_log off; {scratch} {text} }}"
    )
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_for(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None
            yield f"https://127.0.0.1:{port}", pem
        finally:
            process.terminate()
