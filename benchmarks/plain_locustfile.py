"""The yardstick: a plain FastHttpUser that reads a stream line by line and decodes each event.

It runs BENCHMARK_REPLIES replies and writes their TTFTs, in milliseconds, to BENCHMARK_OUT.
"""

import json
import os
import time
from pathlib import Path
from typing import Any

import gevent
from locust import FastHttpUser, task
from locust.exception import StopUser

REPLIES = int(os.environ["BENCHMARK_REPLIES"])

numbers = iter(range(REPLIES))
ttfts_ms: list[float] = []


class Chat(FastHttpUser):
    @task
    def chat(self) -> None:
        if (number := next(numbers, None)) is None:
            raise StopUser
        messages = [{"role": "user", "content": f"Hello {number}"}]
        began_s = time.monotonic()
        response: Any = self.client.post(
            "/v1/chat/completions",
            json={"model": "m", "stream": True, "messages": messages},
            stream=True,
        )
        first_token_s = None
        while line := response._response.readline(b"\n"):
            if line.startswith(b"data: {"):
                choices = json.loads(line[6:])["choices"]
                if choices and choices[0]["delta"].get("content") and first_token_s is None:
                    first_token_s = time.monotonic()
        if first_token_s is not None:
            ttfts_ms.append((first_token_s - began_s) * 1000)
        if len(ttfts_ms) == REPLIES:
            Path(os.environ["BENCHMARK_OUT"]).write_text(json.dumps(ttfts_ms))
            gevent.spawn(self.environment.runner.quit)
