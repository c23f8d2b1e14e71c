"""Finds the ids, numbers and meaningful words in a text, for the simulated model's rules."""

import re

READ = "get"  # the one word that stands for every way of asking to look something up

_SENTENCE_END = re.compile(r"(?<=[.?!;])\s|\n")
_VALUE = re.compile(r"\w+(?:[@.-]\w+)*")
_NUMBER = re.compile(r"(?<![\w.-])-?\d{1,15}(?:\.\d{1,15})?(?![\w-]|\.\d)")
_NAME = re.compile(r"\"([^\"]+)\"|(?<=[a-z] )([A-Z][a-z]+(?: [A-Z][a-z]+)*)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_QUESTION = re.compile(r"\?|\b(what|which|who|when|how|tell|remind|repeat|recall)\b", re.I)
_FILLER = re.compile(r"an?|the|s|of|for|to|in|on|by|up|and|or|is|are|its?|my|me|i|you|please|with")
_SYNONYMS = (
    (re.compile(r"where|status|find|look|lookup|check|track|search|fetch|show|read|list"), READ),
    (re.compile(r"reimburse|repay"), "refund"),
    (re.compile(r"remove|erase"), "delete"),
    (re.compile(r"change|edit|modify|set"), "update"),
    (re.compile(r"reserve"), "book"),
)


def ids_in(text: str) -> list[str]:
    """Return the ids in a text, once each, in order of their last mention.

    An id is a value like A-17, 20481, ABCDEFGH or an email address.
    """
    found = [value for value in _VALUE.findall(text) if _is_id(value)]
    return list(dict.fromkeys(reversed(found)))[::-1]


def numbers_in(text: str) -> list[str]:
    return _NUMBER.findall(text)


def names_in(text: str) -> list[str]:
    """Return what is in quotes, or has a capital letter in mid-sentence."""
    return [quoted or capitalised for quoted, capitalised in _NAME.findall(text)]


def words_in(text: str) -> list[str]:
    """Return a text's words in lower case and singular, with synonyms made one.

    snake_case and camelCase are split into words.
    """
    words = (word.lower() for word in _WORD.findall(text))
    return [_root(word) for word in words if not _FILLER.fullmatch(word)]


def sentences_in(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def is_question(text: str) -> bool:
    return _QUESTION.search(text) is not None


def _is_id(value: str) -> bool:
    if value.isalpha():
        return value.isupper() and len(value) >= 8
    if value.isdigit():
        return len(value) >= 4
    has_digit = any(map(str.isdigit, value))
    return "@" in value or (has_digit and not value.replace(".", "", 1).isdigit())


def _root(word: str) -> str:
    singular = word.removesuffix("s")
    for synonyms, root in _SYNONYMS:
        if synonyms.fullmatch(word) or synonyms.fullmatch(singular):
            return root
    return singular
