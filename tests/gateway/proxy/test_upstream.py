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


@pytest.mark.parametrize("turn", range(2))  # one may be sampled, and so never take the fast way
def test_a_read_that_only_looks_like_one_chunk_is_not_taken_for_one(turn):
    """Each write is read alone, as the server waits until what it holds has been passed on."""
    writes = [
        (
            b'HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\na\r\n"delta":"a\r\n',
            b'"delta":"a',
        ),
        (b"3\r\none\r\n", b"one"),
        (b"d\r\nin\r\n", b"in\r\n"),
        (b"3\r\ntwo\r\n", b"3\r\ntwo\r\n"),  # still inside the chunk
        (b"!\r\n1", b"!"),
        (b"3\r\nsix\r\n", b"six\r\n"),  # the size is 0x13
        (b"x" * 14 + b"\r\n", b"x" * 14),
        (b"1\r\na\r\n1\r\nb\r\n", b"ab"),
        (b"A;x=y\r\n0123456789\r\n", b"0123456789"),
        (b"3\r\nten\r\n", b"ten"),
    ]

    async def main():
        got, passed = asyncio.Queue(), []

        async def handle(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            for data, _ in writes:
                writer.write(data)
                passed.append(await got.get())
            writer.write(b"3\r\nend\r\n0\r\n\r\n")
            writer.close()

        def sink(data):
            got.put_nowait(data)
            return True

        async def keep_turning():  # a sink that has taken its data does not turn the loop
            while True:
                await asyncio.sleep(0.001)

        turning = asyncio.create_task(keep_turning())
        async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
            upstream = Upstream(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            call = SimpleNamespace(method="GET", target="/", headers={}, body=b"")
            async with upstream.answer(call) as answer:
                passed.append(await asyncio.wait_for(answer.splice(sink), 30))
        turning.cancel()
        return passed

    with asyncio.Runner(loop_factory=EventLoop) as runner:
        assert runner.run(main()) == [body for _, body in writes] + [b"end"]
