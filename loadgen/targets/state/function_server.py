"""The process that runs one worker's Python steps, each call in a thread of its own.

A database driver blocks. In the worker it would hold up every task, and count as their latency.
Both ways, a message is one line of JSON. The process ends when the worker's socket closes.
"""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import msgspec

from loadgen.profile.load import Source, import_functions
from loadgen.targets.state.functions import call_here


def serve(link: socket.socket) -> None:
    link.setblocking(True)  # gevent made it
    lines, sending, loop = link.makefile("rb"), threading.Lock(), asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def answer(number: int, function: Callable[..., Any], values: dict[str, Any]) -> None:
        result = call_here(
            function, values, lambda job: asyncio.run_coroutine_threadsafe(job, loop).result()
        )
        with sending:
            link.sendall(msgspec.json.encode([number, result]) + b"\n")

    source, references = msgspec.json.decode(lines.readline(), type=tuple[Source, list[str]])
    functions = import_functions(references, source)
    link.sendall(b"[0, {}]\n")
    for line in lines:
        number, reference, values = msgspec.json.decode(line)
        threading.Thread(target=answer, args=(number, functions[reference], values)).start()


if __name__ == "__main__":
    try:
        serve(socket.socket(fileno=int(sys.argv[1])))
    finally:
        os._exit(0)  # a function that never returns must not keep the process alive
