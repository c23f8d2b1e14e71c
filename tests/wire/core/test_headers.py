import pytest

from loadgen.wire.core.headers import retry_after_s

NOW_EPOCH_S = 784111777 - 30  # half a minute before the example date of RFC 9110


@pytest.mark.parametrize(
    ("headers", "expected_s"),
    [
        ({}, None),
        ({"Retry-After": "2"}, 2),
        ({"retry-after": "0"}, 0),
        ({"retry-after": "2", "Retry-After-Ms": "250"}, 0.25),
        ({"retry-after": "1.5", "retry-after-ms": "soon"}, 1.5),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, 30),
        ({"retry-after": "Sunday, 06-Nov-94 08:49:37 GMT"}, 30),
        ({"retry-after": "Sun Nov  6 08:49:37 1994"}, 30),
        ({"retry-after": "Sun, 06 Nov 1994 08:00:00 GMT"}, 0),
    ],
)
def test_every_form_of_the_wait_is_read(headers, expected_s):
    assert retry_after_s(headers, NOW_EPOCH_S) == expected_s


@pytest.mark.parametrize("junk", ["", "soon", "-1", "nan", "inf", "Sun, 99 Nov 1994 08:49:37 GMT"])
def test_junk_is_no_wait(junk):
    assert retry_after_s({"retry-after": junk, "retry-after-ms": junk}, NOW_EPOCH_S) is None
