"""What is read from a request to a model."""

import json

import pytest

from loadgen.recording.usage import output_limit, prompt_bytes, tokens_used
from loadgen.wire.core.reply import Reply, Usage


@pytest.mark.parametrize(
    ("request_", "limit"),
    [
        ({"max_tokens": 50}, 50),
        ({"max_completion_tokens": 50, "n": 3}, 150),
        ({"max_output_tokens": 50}, 50),
        ({"messages": [{"input": {"max_tokens": 5}}]}, None),
        ({"max_tokens": -1}, None),
        ([], None),
    ],
)
def test_the_limit_on_output_is_read_in_every_api(request_, limit):
    assert output_limit(json.dumps(request_).encode()) == limit


@pytest.mark.parametrize(
    ("usage", "tokens"), [(Usage(7, 3), 10), (Usage(), 150), (Usage(0, 0), 150), (Usage(7, 0), 57)]
)
def test_counts_that_are_missing_or_zero_are_replaced_by_sizes(usage, tokens):
    assert tokens_used(b"x" * 400, Reply(" the" * 50, usage=usage)) == tokens


def test_an_image_counts_as_a_page_and_text_counts_whole():
    request = {"url": "data:image/png;base64," + "A" * 10**6, "text": "word " * 10_000}
    assert prompt_bytes(json.dumps(request).encode()) == pytest.approx(56_000, abs=100)
