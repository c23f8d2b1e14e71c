"""Jinja's sandbox, with limits on the work that one template may ask for.

They turn a slip such as `9 ** 9 ** 9`, or a cell that asks for a billion repeats, into an error.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any

from jinja2 import TemplateRuntimeError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_CHARACTERS = 50_000_000
MAX_STEPS = 1_000_000  # rounds of loops, and calls
_MAX_BITS = 14_000  # Python does not print a number much longer than this
# Filters, methods and functions that do as much work as a number among their arguments says.
_SIZED = dict.fromkeys(("center", "ljust", "rjust", "zfill", "expandtabs"), MAX_CHARACTERS)
_SIZED |= {"batch": MAX_STEPS, "slice": MAX_STEPS, "indent": 1000, "round": 1000, "tojson": 1000}
_SIZED |= {"generate_lorem_ipsum": 10_000, "to_bytes": MAX_CHARACTERS}


class TemplateTooLarge(TemplateRuntimeError):
    """A template asks for more than a limit allows."""


def _keep_within(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise TemplateTooLarge(f"it goes past the limit of {limit:,} {unit}")


def _check_arguments(name: str, arguments: Iterable[Any]) -> None:
    for argument in arguments:
        if isinstance(argument, int):
            _keep_within(abs(argument), _SIZED[name], f"for `{name}`")


def _sized_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    subject = 2 if hasattr(function, "jinja_pass_arg") else 1

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        _check_arguments(name, [*args[subject:], *kwargs.values()])
        return function(*args, **kwargs)

    return checked


class _CountingContext(Context):
    steps = 0

    def step(self) -> None:
        self.steps += 1
        _keep_within(self.steps, MAX_STEPS, "steps")


class _LoopCounter(CodeGenerator):
    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        counted = nodes.EnvironmentAttribute("counted")
        node.iter = nodes.Call(counted, [nodes.ContextReference(), node.iter], [], None, None)
        node.iter.set_environment(self.environment)
        super().visit_For(node, frame)


class LimitedEnvironment(ImmutableSandboxedEnvironment):
    # Jinja does not work these out while it compiles, either.
    intercepted_binops = frozenset({"*", "**"})
    context_class = _CountingContext
    code_generator_class = _LoopCounter

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in _SIZED.keys() & self.filters.keys():
            self.filters[name] = _sized_filter(name, self.filters[name])

    def counted(self, context: _CountingContext, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            context.step()
            yield item

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        context.step()
        if (name := getattr(function, "__name__", None)) in _SIZED:
            _check_arguments(str(name), [*args, *kwargs.values()])
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() - 1
            bits = bits + right.bit_length() if operator == "*" else max(bits, 0) * right
            _keep_within(bits, _MAX_BITS, "bits in a number")
        elif operator == "*":
            count, items = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(count, int) and isinstance(items, str):
                _keep_within(count * len(items), MAX_CHARACTERS, "characters")
            elif isinstance(count, int) and isinstance(items, list | tuple):
                _keep_within(count * len(items), MAX_STEPS, "items")
                _keep_within(count * len(str(items)), MAX_CHARACTERS, "characters")
        return super().call_binop(context, operator, left, right)

    def concat(self, pieces: Iterable[str], /) -> str:
        kept, size = [], 0
        for piece in pieces:
            kept.append(piece)
            size += len(piece)
            _keep_within(size, MAX_CHARACTERS, "characters")
        return "".join(kept)
