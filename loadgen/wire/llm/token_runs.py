"""Decodes a run of chat events that differ only in their text, as most servers' tokens do.

The part that they share is decoded and checked once, and the texts together. Anything else is left
to the reader's usual way, which gives the same result at several times the cost.
"""

import re
from collections.abc import Callable
from itertools import repeat
from typing import Annotated

import msgspec

from loadgen.wire.core.readers import JSON_ERRORS

_EVENT = re.compile(rb'(data: [^\r\n]*?"content": ?")(?:[^"\\]|\\.)*+("[^\r\n]*\n\n)')
_PLACEHOLDER = "<the text of any token>"
_decode_texts = msgspec.json.Decoder(list[Annotated[str, msgspec.Meta(min_length=1)]]).decode


def leading_tokens(data: bytes, text_of: Callable[[bytes], str]) -> tuple[list[str], bytes]:
    """The texts of the run that `data` starts with, if there is one, and the bytes after it.

    `text_of` decodes the data of an event, and raises unless that holds a token and nothing else.
    """
    first = _EVENT.match(data)
    if first is None:
        return [], data
    before, after = first.groups()
    end = data.rfind(after)
    events = data[:end].split(after)
    if not all(map(bytes.startswith, events, repeat(before))):
        return [], data
    texts = list(map(bytes.removeprefix, events, repeat(before)))
    joined = b'["%b"]' % b'","'.join(texts)
    if b'\\","' in joined:  # it may escape the quote that should end a text
        return [], data
    try:
        example = before.removeprefix(b"data: ") + _PLACEHOLDER.encode() + after
        decoded = _decode_texts(joined) if text_of(example) == _PLACEHOLDER else []
    except JSON_ERRORS:
        return [], data
    # A quote within a text would have made more of them.
    return (decoded, data[end + len(after) :]) if len(decoded) == len(texts) else ([], data)
