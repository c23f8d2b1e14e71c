"""Makes text from users and targets safe to show, whatever the medium adds to that."""

import re

# Control characters, which can rewrite a terminal or break XML, and those that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A key or a command in one of loadgen's own sentences. Nothing in it means anything in markup.
CODE = re.compile(r"(?<!`)`([a-z][a-z0-9_.: -]{0,40}[a-z0-9])`(?!`)")


def printable(text: object) -> str:
    """The text on one line, with anything unprintable written as an escape."""
    flat = re.sub(r"[ \t]*[\t\r\n]\s*", " ", str(text))
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), flat)
