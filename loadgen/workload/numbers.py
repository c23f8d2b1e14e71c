"""Finds the numbers in an answer, in the digits of any script."""

import re
from collections.abc import Iterator

# Thai, Lao, Myanmar, Khmer, Japanese, Chinese and Korean put no space before a number.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
# Hebrew and Arabic join a preposition to it, perhaps by a hyphen that is no minus.
_PREFIXING = "\u05d0-\u05ea\u0620-\u064a"
_CURRENCIES = "$€£¥₹₩₽₺₪฿\uffe5\uffe6"
_GROUP_MARKS = ",'\u2019\u00a0\u2009\u202f"

# Digits inside a word or a version, as in a mark or "v1.2.3", are not a number.
_NUMBER = re.compile(
    rf"(?:(?<![\w.])|(?<=[{_UNSPACED}])(?<!\d)|(?<=[{_PREFIXING}])(?=\d))"
    rf"(?:-[{_CURRENCIES}]?)?"
    r"(?:\d{1,2}(?:,\d\d){1,6},\d{3}(?!\d)"  # as India groups them: 12,34,567
    rf"|\d{{1,3}}(?:[{_GROUP_MARKS}]\d{{3}})+(?!\d)|\d+|(?=\.\d))"
    r"(?:\.\d+)?+(?:[eE][-+]?\d+)?+(?!\d|\.\d|[A-Za-z]+\d)"
)
# A full-width comma also parts clauses, so it groups only full-width digits.
_WIDE_MARK = re.compile(r"(?<=[\uff10-\uff19])\uff0c(?=[\uff10-\uff19])|(?<=\d)\uff0e(?=\d)")
# Other minus signs, the Arabic point and comma, and the unseen marks of writing direction.
_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\u066b\u066c", "--.,", "\u200e\u200f\u061c")
_DIGITS_ONLY = str.maketrans("", "", _CURRENCIES + _GROUP_MARKS)


def numbers_in(text: str) -> Iterator[float]:
    if not text.isascii():
        text = _WIDE_MARK.sub(lambda mark: "," if mark[0] == "\uff0c" else ".", text)
        text = text.translate(_PLAIN_SIGNS)
    return (float(found.translate(_DIGITS_ONLY)) for found in _NUMBER.findall(text))
