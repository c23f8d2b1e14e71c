"""A real nginx, started on a configuration as loadgen printed it."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.harness import wait_for

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
LUA = Path("/usr/lib/nginx/modules/ngx_http_lua_module.so")
needs_nginx = pytest.mark.skipif(
    not (NGINX and LUA.exists() and os.geteuid() == 0),
    reason="needs root, and Debian's nginx and libnginx-mod-http-lua",
)


@contextmanager
def nginx_running(folder, text):
    """Runs nginx on exactly this text until the block ends. Gives the path of its error log."""
    config, pid, log = (Path(folder, name) for name in ("nginx.conf", "nginx.pid", "nginx.log"))
    config.write_text(text)
    with log.open("w") as file:
        process = subprocess.Popen(
            [NGINX, "-c", config, "-e", "stderr", "-g", f"daemon off; pid {pid};"],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        wait_for(lambda: pid.exists() or process.poll() is not None)  # written once it listens
        assert process.poll() is None, log.read_text()
        yield log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        pid.unlink(missing_ok=True)
