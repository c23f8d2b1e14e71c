import asyncio
import ssl
from contextlib import nullcontext
from random import Random
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web

from loadgen.errors import CallError
from loadgen.gateway.proxy.event_loop import EventLoop
from loadgen.gateway.proxy.upstream import Upstream

PIECES = [Random(size).randbytes(size) for size in (1, 300_000, 7, 2_000_000, 3)]


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("ending", ["keep", "close", "cut"])
@pytest.mark.parametrize("room", [1, 10**9], ids=["full sink", "open sink"])
def test_every_byte_arrives_once_and_in_order(secure, ending, room, tmp_path, monkeypatch):
    peers = []

    async def handle(request):
        peers.append(request.transport.get_extra_info("peername"))
        response = web.StreamResponse()
        if ending == "close":
            response.force_close()
        await response.prepare(request)
        for piece in PIECES:
            await asyncio.sleep(0.005)
            await response.write(piece)
        if ending == "cut":
            request.transport.close()
        return response

    async def fetch(upstream):
        got, call = bytearray(), SimpleNamespace(method="GET", target="/", headers={}, body=b"")
        with pytest.raises(CallError, match="cut off") if ending == "cut" else nullcontext():
            async with upstream.answer(call) as answer:
                last = await answer.splice(lambda data: got.extend(data) or len(got) < room)
                got += last or b""
                await asyncio.sleep(0.02)  # a slow caller
                async for data in answer.chunks:
                    got += data
        await asyncio.sleep(0.06)
        return bytes(got)

    async def main():
        ca, identity = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert("127.0.0.1").configure_cert(identity)
        ca.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        listen = asyncio.get_running_loop().create_server
        server = await listen(web.Server(handle), "127.0.0.1", 0, ssl=identity if secure else None)
        upstream = Upstream(f"http{'s' * secure}://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        bodies = [await asyncio.wait_for(fetch(upstream), 30) for _ in range(2)]
        server.close()
        return bodies

    with asyncio.Runner(loop_factory=EventLoop) as runner:
        assert runner.run(main()) == [b"".join(PIECES)] * 2
    assert len(set(peers)) == (1 if ending == "keep" else 2)
