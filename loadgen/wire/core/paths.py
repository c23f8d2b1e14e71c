"""Applies a profile's JMESPath to a reply, or to one event of it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathTypeError
from jmespath.visitor import TreeInterpreter

PATH_ERRORS = (ValueError, TypeError, ArithmeticError, RecursionError)

Picker = Callable[[Any], Any]


_INTERPRETER = TreeInterpreter()  # `search` would build one for each event
_NULL: dict[str, Any] = {"type": "literal", "value": None, "children": []}


def _filtering(node: Any) -> Any:
    """Rewrite a parsed path so that `test && value` finds nothing where the test fails.

    JMESPath gives `false` there, which would be taken for a piece of the answer.
    """
    if node["type"] == "and_expression":
        test, wanted = node["children"]
        test = {"type": "or_expression", "children": [test, _NULL]}
        return node | {"children": [test, _filtering(wanted)]}
    if node["type"] in ("or_expression", "pipe"):
        first, last = node["children"]
        return node | {"children": [first, _filtering(last)]}
    return node


@cache
def picker(path: str) -> Picker:
    """A function that gives what the path finds in a value, or None. It raises PATH_ERRORS."""
    tree = jmespath.compile(path).parsed
    if tree["type"] == "field":  # the usual path, which is applied to every token
        name = tree["value"]
        return lambda value: value.get(name) if type(value) is dict else None
    search = partial(_INTERPRETER.visit, _filtering(tree))

    def find(value: Any) -> Any:
        try:
            return search(value)
        except JMESPathTypeError:  # a function was given a field that this value lacks
            return None

    return find


def pick(path: str, value: Any) -> Any:
    """What the path finds in a value. None if it finds nothing, or does not fit the value."""
    try:
        return picker(path)(value)
    except PATH_ERRORS:
        return None
