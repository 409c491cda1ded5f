"""nginx with TLS on loopback, configured as docs/server/setup.md says."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.project import missing_program
from support.server import wait_until

_SETUP = Path(__file__).parents[2] / "docs/server/setup.md"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
_CERTIFY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
    "-subj /CN=localhost -keyout evalgate.key -out evalgate.crt"
)


@contextmanager
def behind_nginx(server, folder):
    """Gives the proxy's URL. Its certificate is self-signed."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        missing_program("install nginx, so that `nginx` is on PATH")
    subprocess.run(_CERTIFY.split(), cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    site = re.search(r"```nginx\n(.*?)```", _SETUP.read_text("utf-8"), re.DOTALL)[1]
    for documented, here in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/nginx/tls": str(folder),
        "http://127.0.0.1:8000": server.url,
    }.items():
        assert documented in site
        site = site.replace(documented, here)
    paths = "".join(f"{name}_temp_path {folder / name};" for name in _TEMPORARY)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder / 'pid'}; events {{}}"
        f"http {{ access_log off; {paths}\n{site} }}"
    )
    command = [program, "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as nginx:
        try:
            # It writes the file once it listens.
            wait_until(lambda: (folder / "pid").exists() or nginx.poll() is not None)
            assert nginx.poll() is None, "nginx did not start"
            yield f"https://127.0.0.1:{port}"
        finally:
            nginx.kill()
