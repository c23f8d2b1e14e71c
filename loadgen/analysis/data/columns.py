"""Turns records into columns a batch at a time, so that a run never exists as objects."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from itertools import count, islice
from operator import iadd
from typing import Any, TypeVar, get_origin

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

R = TypeVar("R")
Array = NDArray[Any]
Convert = Callable[[list[Any]], Array]

NO_DIGEST = hash(None)
_MOST_CODES = np.iinfo(np.int64).max
_BATCH = 2048  # records
_GROWTH = 1.2
_EMPTY: dict[Any, Any] = {list: (), dict: {}}  # one for all rows, and never changed
_fields = cache(msgspec.structs.fields)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses the garbage collector.

    Records form no cycles, and searching millions of them for one would double the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def batches(records: Iterable[R]) -> Iterator[list[R]]:
    records = iter(records)
    while batch := list(islice(records, _BATCH)):
        yield batch


def digests(values: list[str | None]) -> Array:
    """Turns digests into 64-bit hashes.

    They are only ever compared, and a hash has as many bits in a tenth of the memory.
    """
    return _each(hash, values, np.int64)


def rough_numbers(values: list[float | None]) -> Array:
    """Holds numbers to seven digits, in half the memory. None is NaN."""
    return _optional_numbers(values).astype(np.float32)


def codes(*columns: pd.Series) -> Array:
    """A number for each distinct combination of values, in the order in which they first occur.

    A missing value is a value too.
    """
    combined, size = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column in columns:
        code, values = pd.factorize(column)
        if size * (len(values) + 1) > _MOST_CODES:
            combined, size = pd.factorize(combined)[0], len(combined)
        combined, size = combined * (len(values) + 1) + code + 1, size * (len(values) + 1)
    return pd.factorize(combined)[0]


class Labels:
    """Numbers texts in the order in which they are met, so that each is held once. None is -1."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._codes: defaultdict[str | None, int] = defaultdict(count(-1).__next__)
        self([None, *known])

    def __call__(self, values: list[str | None]) -> Array:
        return _each(self._codes.__getitem__, values, np.int32)

    def texts(self, codes: Array) -> Array:
        return _objects(list(self._codes)).take(codes + 1)

    def categories(self, codes: Array) -> "pd.Categorical[Any]":
        """The texts as a categorical, in sorted order, as a `groupby` of texts would give them."""
        texts = _objects(list(self._codes)[1:])
        order = np.argsort(texts)
        return pd.Categorical.from_codes(
            np.argsort(order)[codes], pd.Index(texts[order], dtype=object)
        )


class Columns:
    """Collects records into one array for each field.

    Missing numbers are NaN and other missing values are None.
    """

    def __init__(
        self,
        kind: type[msgspec.Struct],
        own: Mapping[str, Convert | None],
        often_unset: Iterable[str] = (),
    ) -> None:
        """`own` says how to hold some of the fields, or with None to leave them out.

        A field in `often_unset` takes no memory if no record has it, and is then read-only.
        """
        fields = _fields(kind)
        self._width, self._rows = len(fields), 0
        self._converters = {
            field.name: (place, convert)
            for place, field in enumerate(fields)
            if (convert := own.get(field.name, _converter(field.type)))
        }
        self._arrays = {name: convert([]).copy() for name, (_, convert) in self._converters.items()}
        self._unset = {
            field.name: field.default_factory() if callable(field.default_factory) else None
            for field in fields
            if field.name in often_unset
        }

    def add(self, records: Sequence[msgspec.Struct]) -> None:
        values: list[Any] = reduce(iadd, map(msgspec.structs.astuple, records), [])
        first, self._rows = self._rows, self._rows + len(records)
        for name, (place, convert) in self._converters.items():
            column = values[place :: self._width]
            if name in self._unset:
                if column.count(self._unset[name]) == len(column):
                    continue
                self._arrays[name] = convert([self._unset.pop(name)]).repeat(first)
            array = self._arrays[name]
            if len(array) < self._rows:  # in place: joining parts would need twice the memory
                array.resize(int(_GROWTH * self._rows), refcheck=False)
            array[first : self._rows] = convert(column)

    def finish(self) -> dict[str, Array]:
        arrays, self._arrays = self._arrays, {}
        for name, array in arrays.items():
            if name in self._unset:
                convert = self._converters[name][1]
                arrays[name] = np.broadcast_to(convert([self._unset[name]]), self._rows)
            else:
                array.resize(self._rows, refcheck=False)
        return arrays


def table(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Makes a DataFrame with no copy, in which a missing text stays None and not NaN."""
    series = {name: pd.Series(own, dtype=own.dtype, copy=False) for name, own in columns.items()}
    return pd.DataFrame(series, copy=False)


def _converter(kind: Any) -> Convert:
    if kind is bool:
        return lambda values: np.frombuffer(bytearray(values), np.bool_)
    if kind in (int, float):
        return lambda values: np.fromiter(values, kind, len(values))
    if kind in (float | None, int | None):
        return _optional_numbers
    if get_origin(kind) in _EMPTY:
        return partial(_collections, _objects([_EMPTY[get_origin(kind)]]))
    return _objects


def _collections(empty: Array, values: list[Any]) -> Array:
    if not any(values):
        return empty.repeat(len(values))
    return np.where(np.fromiter(map(bool, values), bool, len(values)), _objects(values), empty)


def _optional_numbers(values: list[float | None]) -> Array:
    if _all_alike(values):
        return np.full(len(values), values[0], np.float64)
    return np.fromiter(values, np.float64, len(values))


def _each(number: Callable[[Any], int], values: list[Any], dtype: type[np.integer]) -> Array:
    if _all_alike(values):
        return np.full(len(values), number(values[0]), dtype)
    return np.fromiter(map(number, values), dtype, len(values))


def _all_alike(values: list[Any]) -> bool:
    """Whether all values are equal. Most fields are, and this is faster than converting them."""
    return bool(values) and values[0] is values[-1] and values == values[:1] * len(values)


def _objects(values: list[Any]) -> Array:
    return np.fromiter(values, object, len(values))
