"""A gateway process reads the profile's settings, and none of the files that it names."""

import json
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from loadgen import control
from loadgen.gateway.address import socket_path
from loadgen.profile.load import Source, load
from tests.gateway.rig import Run, free_port, source

CHECKS = """
import pathlib
pathlib.Path(__file__).with_name("imported").touch()
def is_polite(answer):
    return True
"""


@contextmanager
def child(folder, profile):
    with closing(Run.spawn(folder)) as run:
        yield run


@contextmanager
def daemon(folder, profile):
    command = [sys.executable, "-m", "loadgen", "gateway", folder / "p.yaml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"shop listens on")
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(str(socket_path(profile)))
            with closing(Run(connection, folder)) as run:
                yield run
        finally:
            process.terminate()


@pytest.mark.parametrize("start", [child, daemon])
def test_it_imports_no_check_and_reads_no_data(start, upstream, client, tmp_path):
    port = free_port()
    plain = source({"shop": {"kind": "http", "listen": port, "upstream": upstream.url}})
    turn = {"say": "{{ order }}", "expect": [{"python": "checks.py:is_polite"}]}
    task = {"name": "t", "data": {"file": "orders.csv"}, "turns": [turn]}
    text = json.dumps(json.loads(plain.text) | {"tasks": [task]})
    (tmp_path / "p.yaml").write_text(text)
    (tmp_path / "checks.py").write_text(CHECKS)
    named = Source("p.yaml", text, str(tmp_path))

    with start(tmp_path, load(plain).profile) as run:
        run.send(control.Open(str(tmp_path), named, "key"))
        assert run.receive() == control.Ready()  # though there is no orders.csv
        assert client.get(f"http://127.0.0.1:{port}").status_code == 200
    assert not (tmp_path / "imported").exists()

    (tmp_path / "orders.csv").write_text("order\nA-1\n")
    load(named)  # as a worker does
    assert (tmp_path / "imported").exists()


def test_a_wrong_profile_is_still_refused_with_its_line(tmp_path):
    with closing(Run.spawn(tmp_path)) as run:
        refused = run.open({"shop": {"kind": "htp", "listen": free_port()}})
    lines = source({"shop": {"kind": "htp"}}).text.splitlines()
    line = next(number for number, text in enumerate(lines, 1) if '"htp"' in text)
    assert refused.text.startswith(f"p.yaml:{line}: ")
