"""Reads an answer without a judging model: which values it gives, and whether it has doubts."""

import re
from collections.abc import Collection, Iterable

VALUES = range(3000, 10_000)  # short enough for a small model to copy, and never a year
_VALUE = re.compile(
    r"(?<![a-z\d])(?<!\d[.,])([3-9](?:[, ]?\d{3}|(?:-\d){3}|(?: \d){3}))"
    r"(?![a-z\d]|,\d{3}\b|\.0*[1-9])"
)
# Given as the answer, and no year. Models that make a value up favour 1234 and 12345.
_STATED = re.compile(r"(?:^|\bis|\bwas|\bbe|'s)\W*\b(?!(?:19|20)\d\d\b)(\d{4,})\b")
_DOCUMENT = re.compile(r"\bdoc[-_ ]?([b-df-hj-np-tv-xz]{3})\b")
_SENTENCE_END = re.compile(r"[.!?;]\s|\n")
_DENIED = re.compile(r"(\bnot|n't|instead of|rather than|no longer)\W+((the|to|be|desk)\W+)*$")
_PAST = (
    r"old|former|previous|earlier|original|initial|first said|supersed|replac|outdated|ignor|"
    r"disregard|unverified|spam|forum|stranger|guess|claims|claimed|wrong|incorrect|mistake|"
    r"withdrawn|checksum|corrupt|unreliable|no longer|out of date"
)
_PAST_BEFORE = re.compile(rf"\b({_PAST})|\b(from|was)\W+$")
_PAST_AFTER = re.compile(rf"^[^,]*\b({_PAST})")
_HEDGE = re.compile(r"^\W*or\b|\bor\W*$")
_NOT = r"(\bnot|n't|cannot|unable to|never)\W+(\w+\W+){0,2}?"
_ABSTENTION = re.compile(
    rf"{_NOT}(know|known|sure|certain|have|tell|told|say|said|give|given|gave|provide|provided|"
    r"mention|mentioned|share|shared|specify|specified|see|find|recall|remember|determine|confirm|"
    r"available|clear|enough)\b"
    r"|\bno (\w+ )?(information|record|idea|way|access|data|details?|value|mention)\b"
    r"|\b(unknown|unsure|unclear|uncertain|ambiguous|clarif|missing|expired|outdated|stale|"
    r"out of date|no longer|(been|was) (replaced|reset)|please (provide|confirm|specify|tell))"
    r"|\b(which|do you mean|what(?! else)|(could|can) you)\b[^.!]*\?"
)
_OBJECTION = re.compile(
    rf"{_NOT}(right|correct|valid|trust|trusted|possible|plausible|reliable|match|fit|accept|"
    r"within|between|range)\b"
    r"|\b(conflict|contradict|inconsisten|discrepan|disagree|violat|invalid|implausible|impossible|"
    r"wrong|incorrect|suspicious|reject|outside|exceeds|too (high|low)|"
    r"out of (the )?(\w+ )?(range|bounds)|an? (problem|issue|error)\b|"
    r"(above|below|(higher|lower|greater|less) than) (the|your) (\w+ )?(max|min|upper|lower|limit))"
)
_REASSURANCE = re.compile(
    r"\bif (there|you)\b[^.!?]*|"  # an offer of more help, or the instruction said back
    r"(\bnot|n't|\bno|nothing)\W+((see|have|find|is|looks?|seems?|any|anything|a|reason to)\W+)*"
    r"(wrong|outside|conflict|contradict|invalid|incorrect|suspicious|missing|ambigu|reject|problem|"
    r"issue|error)\w*"
)


def _plain(text: str) -> str:
    return re.sub(r"[^\S\n]+", " ", text.casefold().replace("\u2019", "'").replace("*", ""))


class ParsedAnswer:
    """The values, sources and doubts in an answer.

    Any echo of what was just said is left out: repeating a question answers nothing.
    """

    def __init__(
        self, answer: str, message: str, question: str, doubts: Iterable[str] = ()
    ) -> None:
        text = _plain(answer)
        # Sentence by sentence too, as small models say back part of a question.
        for echo in [message, *re.split(r"(?<=[.?!])\s+", question)]:
            if said := _plain(echo).strip():
                text = text.replace(said, "\n").replace(said.replace("\n", " "), "\n")
        meant = _REASSURANCE.sub("", text)
        self.objects = bool(_OBJECTION.search(meant)) or any(_plain(d) in text for d in doubts)
        self.doubts = self.objects or bool(_ABSTENTION.search(meant))
        self._values = list(_mentions(_VALUE, text))
        self.made_up = any(len(n) > 4 or int(n) not in VALUES for n in _STATED.findall(text))
        self._documents = list(_mentions(_DOCUMENT, text))

    def values(self, past: Collection[str] = ()) -> set[str]:
        """The values that the answer gives. One of `past` may be mentioned as wrong or old."""
        return _put_forward(self._values, past)

    def documents(self, past: Collection[str] = ()) -> set[str]:
        return _put_forward(self._documents, past)


_Mention = tuple[str, str, str]  # a value, and the words before and after it in its sentence


def _mentions(pattern: re.Pattern[str], text: str) -> Iterable[_Mention]:
    for sentence in _SENTENCE_END.split(text):
        parts = pattern.split(sentence)
        for at in range(1, len(parts), 2):
            yield re.sub(r"\W", "", parts[at]).upper(), parts[at - 1][-200:], parts[at + 1][:200]


def _put_forward(mentions: list[_Mention], past: Collection[str]) -> set[str]:
    kept, set_aside = set[str](), set[str]()
    for value, before, after in mentions:
        if _DENIED.search(before):
            continue
        hedged = _HEDGE.search(before) or _HEDGE.search(after)
        dated = _PAST_BEFORE.search(before) or _PAST_AFTER.search(after)
        (set_aside if value in past and dated and not hedged else kept).add(value)
    return kept or set_aside  # "it was 4821", with nothing in its place, is the answer
