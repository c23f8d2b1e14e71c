"""What the simulated model says: a few general rules, as pure functions of the request."""

import re
import string
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from loadgen.sandbox.intent import IntendedCall, calls_for
from loadgen.sandbox.words import ids_in, is_question, numbers_in, sentences_in, words_in
from loadgen.wire.core.readers import as_text, parse_json
from loadgen.wire.llm.prompt import Prompt, PromptMessage, PromptTool

_FAILURE = re.compile(r"\s*(error\b|HTTP [45]\d\d)", re.I)
_MAX_QUOTED_CHARS = 400


class Speech(NamedTuple):
    text: str = ""
    calls: Sequence[IntendedCall] = ()


def speak(request: Prompt) -> Speech:
    """Call the tools that are asked for; or report their results; or else make conversation."""
    messages, choice = request.messages, request.tool_choice
    newest = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    asked, earlier = messages[newest].text, _said(messages[:newest])
    results = [each.text for each in messages[newest:] if each.role == "tool"]
    tools = [tool.function for tool in request.tools or ()]
    if isinstance(choice, PromptTool):
        tools = [tool for tool in tools if tool.name == choice.function.name]
    insist = choice not in (None, "auto", "none")
    may_call = tools and choice != "none" and (insist or not results)
    if may_call and (calls := calls_for(asked, earlier, tools, insist)):
        return Speech(calls=calls)
    return Speech(" ".join(map(_report, results)) if results else _converse(asked, earlier))


def slip(speech: Speech, random: Random) -> Speech:
    """Return the speech with one character of one value miscopied, if it holds a value."""
    if not speech.calls:
        return Speech(_miscopy(speech.text, random))
    places = [
        (at, name)
        for at, call in enumerate(speech.calls)
        for name, value in call.arguments.items()
        if _values(as_text(value))
    ]
    if not places:
        return speech
    at, name = random.choice(places)
    calls = list(speech.calls)
    value = calls[at].arguments[name]
    text = _miscopy(as_text(value), random)
    copy = text if isinstance(value, str) else parse_json(text.encode())
    calls[at] = IntendedCall(calls[at].name, calls[at].arguments | {name: copy})
    return Speech(calls=calls)


def _said(messages: Sequence[PromptMessage]) -> str:
    """Return only the user's words, so that a receipt number in an answer never becomes "it"."""
    return "\n".join(each.text for each in messages if each.role == "user")


def _report(result: str) -> str:
    value = parse_json(result.encode())
    if _FAILURE.match(result) or (isinstance(value, dict) and value.get("error")):
        # The error is not quoted: an id in it could pass for the answer that was wanted.
        return "Sorry, I could not do that: the tool failed."
    if isinstance(value, dict):
        result = ", ".join(f"{name} is {as_text(item)}" for name, item in value.items())
    return f"Done: {result[:_MAX_QUOTED_CHARS]}."


def _converse(asked: str, earlier: str) -> str:
    if ids := _recalled(asked, earlier):
        return f"Earlier you mentioned {', '.join(ids)}."
    if ids := ids_in(asked):
        return f"Noted: {', '.join(ids)}."
    if is_question(asked) and (ids := ids_in(earlier)):
        return f"Earlier you mentioned {', '.join(ids)}."
    return "I am a simulated model. Tell me what you need, with its id."


def _recalled(asked: str, earlier: str) -> list[str]:
    """The ids in those sentences that have most words in common with a question that has none."""
    question = " ".join(each for each in sentences_in(asked) if not ids_in(each))
    if not is_question(question):
        return []
    wanted = set(words_in(question))
    told = [each for each in sentences_in(f"{earlier}\n{asked}") if ids_in(each)]
    fits = [len(wanted.intersection(words_in(each))) for each in told]
    best = max([1, *fits])
    return ids_in("\n".join(each for each, fit in zip(told, fits, strict=True) if fit == best))


def _values(text: str) -> list[str]:
    return ids_in(text) or numbers_in(text)


def _miscopy(text: str, random: Random) -> str:
    if not (values := _values(text)):
        return text
    value = random.choice(values)
    # The last character, and never to a 0, so that a number stays valid JSON and changes value.
    last = value[-1]
    alphabet = "123456789" if last.isdigit() else string.ascii_uppercase
    other = random.choice(alphabet.replace(last.upper(), ""))
    return text.replace(value, value[:-1] + (other.lower() if last.islower() else other))
