import json
import math

import pytest

from loadgen.wire.core.readers import NOT_JSON, parse_json


@pytest.mark.parametrize(
    ("data", "value"),
    [
        (json.dumps({"a": math.nan, "b": "NaN"}).encode(), {"a": None, "b": "NaN"}),
        (json.dumps([math.inf, -math.inf, 1.5]).encode(), [None, None, 1.5]),
        (json.dumps({"a": "é\ud83d", "b": "😀"}).encode(), {"a": "é\ufffd", "b": "😀"}),
        ('"\ude00"'.encode(errors="surrogatepass"), "\ufffd"),
        (
            b'\xef\xbb\xbf{"a": 123456789012345678901234567890}',
            {"a": 123456789012345678901234567890},
        ),
    ],
)
def test_json_that_real_servers_send_is_read(data, value):
    assert parse_json(data) == value


@pytest.mark.parametrize(
    "data", [b"", b"NaN", b'{"a": NaN', b'"\xff"', b"[" * 10**5 + b"NaN"], ids=len
)
def test_other_bytes_are_not_json(data):
    assert parse_json(data) is NOT_JSON
