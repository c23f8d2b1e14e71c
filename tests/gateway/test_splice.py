import asyncio
import ssl
from contextlib import nullcontext
from random import Random

import aiohttp
import pytest
import trustme
from aiohttp import web

from loadgen.gateway.splice import splice

PIECES = [Random(size).randbytes(size) for size in (1, 300_000, 7, 2_000_000, 3)]


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("ending", ["keep", "close", "cut"])
@pytest.mark.parametrize("room", [1, 10**9], ids=["full sink", "open sink"])
def test_every_byte_arrives_once_and_in_order(secure, ending, room):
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

    async def fetch(session, url, trust):
        got = bytearray()
        with pytest.raises(aiohttp.ClientError) if ending == "cut" else nullcontext():
            async with session.get(url, ssl=trust) as response:
                await splice(response, lambda data: got.extend(data) or len(got) < room)
                assert got
                async for data in response.content.iter_any():
                    got += data
        return bytes(got)

    async def main():
        ca, identity = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert("127.0.0.1").configure_cert(identity)
        ca.configure_trust(trust := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        listen = asyncio.get_running_loop().create_server
        server = await listen(web.Server(handle), "127.0.0.1", 0, ssl=identity if secure else None)
        url = f"http{'s' * secure}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with aiohttp.ClientSession() as session:
            bodies = [await asyncio.wait_for(fetch(session, url, trust), 30) for _ in range(2)]
        server.close()
        return bodies

    whole = b"".join(PIECES)
    assert all(
        whole.startswith(body) if ending == "cut" else body == whole for body in asyncio.run(main())
    )
    assert len(set(peers)) == (1 if ending == "keep" else 2)
