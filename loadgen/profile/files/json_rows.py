"""Finds the rows in JSON or JSON Lines, each with its line.

pandas' layouts are told apart here, because `read_json` has to be told the layout, gives no lines
and would have to be loaded by every worker.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from loadgen.errors import BadInput
from loadgen.profile.files.document import MAX_NESTING

Row = dict[str, Any]
COMMENT = re.compile(r"#|//|/\*|```|~~~")
_JSON_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.gz)?$", re.IGNORECASE)  # a line is a row
_BLANK = re.compile(r"[\s\ufeff]*")
_ESCAPED_HALF = re.compile(r"\\u[dD][89a-fA-F]")
_HALF = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class JsonRows:
    name: str
    count_wanted: Callable[[Iterable[str]], int]  # how many of these name a column that is needed
    orient: str | None
    warn: Callable[[str], None]

    def read(self, text: str) -> Iterator[tuple[int, Row]]:
        values = self._values(text)
        first = list(islice(values, 2))
        if len(first) == 1 and isinstance(first[0][1], dict) and self.orient != "records":
            line, only = first[0]
            rows = self._wrapped(only)
            if rows is None and text.startswith("{", _past_blanks(text, 0)):
                rows = self._in_layout(only, line)
            if rows is not None:
                first = [(line, row) for row in rows]
        header = None
        if first and _are_names(first[0][1]) and self.count_wanted(first[0][1]):
            header = first.pop(0)[1]
        for line, value in chain(first, values):
            row = value if header is None else self._named(header, value, line)
            if not isinstance(row, dict):
                raise BadInput(
                    f"{self.name}:{line}: a row is not an object, so its cells have no names; "
                    'write it like {"name": 1}, or save it with orient="records"'
                )
            yield line, row

    def _values(self, text: str) -> Iterator[tuple[int, Any]]:
        """The items of one array, or one value after another. `json.loads` gives no lines."""
        decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)
        start, counted, line, warned = _past_blanks(text, 0), 0, 1, False
        in_array = text.startswith("[", start)
        if in_array:
            start = _past_blanks(text, start + 1)
        while start < len(text):
            if in_array and text[start] == "]":
                in_array, start = False, _past_blanks(text, start + 1)
                continue
            line, counted = line + text.count("\n", counted, start), start
            value, end = self._value_at(decoder, text, start, line)
            if _ESCAPED_HALF.search(text, start, end):
                mended, halves = _HALF.subn("\ufffd", json.dumps(value, ensure_ascii=False))
                if halves:
                    value = json.loads(mended)
                if halves and not warned:
                    warned = True
                    self.warn(
                        f"{self.name}:{line}: holds half of a character, such as \\ud83d of a "
                        "cut emoji. Each such half is read as U+FFFD."
                    )
            yield line, value
            start = _past_blanks(text, end)
            if text.startswith(",", start):
                start = _past_blanks(text, start + 1)
        if in_array:
            raise BadInput(
                f"{self.name}:{line}: is not JSON (no closing ]); the file may be cut short"
            )

    def _value_at(
        self, decoder: json.JSONDecoder, text: str, start: int, line: int
    ) -> tuple[Any, int]:
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise self._too_deep(line) from None
        except ValueError as error:
            place, cause = getattr(error, "lineno", line), getattr(error, "msg", error)
            if COMMENT.match(text, getattr(error, "pos", start)):
                raise BadInput(
                    f"{self.name}:{place}: is not JSON (a comment or a code fence); remove it"
                ) from None
            raise BadInput(f"{self.name}:{place}: is not JSON ({cause}); mend that row") from None
        brackets = text.count("[", start, end) + text.count("{", start, end)
        if brackets > MAX_NESTING and isinstance(value, dict | list) and _nested_too_deep(value):
            raise self._too_deep(line)
        return value, end

    def _too_deep(self, line: int) -> BadInput:
        return BadInput(f"{self.name}:{line}: nested more than {MAX_NESTING} deep; flatten it")

    def _wrapped(self, only: Row) -> list[Any] | None:
        """The rows of {"data": [...]}, which is also pandas' `table` layout."""
        lists = [v for v in only.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(lists) != 1 or self.orient:
            return None
        is_table = only.keys() == {"schema", "data"} and not self.count_wanted(only)
        is_better = self.count_wanted(lists[0][0]) > self.count_wanted(only)
        return lists[0] if is_table or is_better else None

    def _in_layout(self, only: Row, line: int) -> list[Any] | None:
        """The rows of an object that holds a whole table. None if it is itself one row."""
        is_split = only.keys() - {"index"} == {"columns", "data"} and _are_names(only["columns"])
        if is_split and isinstance(only["data"], list):
            rows = [self._named(only["columns"], cells, line) for cells in only["data"]]
            labels = only.get("index")
            if isinstance(labels, list) and len(labels) == len(rows):
                return _labelled(labels, rows)
            return rows
        orient = self.orient or self._orient_of(only, line)
        if orient == "index" and all(isinstance(row, dict) for row in only.values()):
            return _labelled(list(only), list(only.values()))
        if orient == "columns" and _are_columns(only):
            by_label: dict[Any, Row] = {}
            for column, cells in only.items():
                for label, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
                    by_label.setdefault(label, {})[column] = cell
            return _labelled(list(by_label), list(by_label.values()))
        if orient:
            raise BadInput(f"{self.name}:{line}: is not laid out as `orient: {orient}`; mend that")
        return None

    def _orient_of(self, only: Row, line: int) -> str | None:
        parts = list(only.values())
        if not parts:
            return None
        wanted = self.count_wanted(only)
        may_be_rows = not wanted and all(isinstance(part, dict) for part in parts)
        if may_be_rows and (self.count_wanted(parts[0]) or _are_numbers(only)):
            return "index"
        if not _are_columns(only):
            return None
        by_column = isinstance(parts[0], list)
        if not by_column and _are_numbers(parts[0]):
            return "columns"
        if not wanted or not parts[0]:
            return None
        said = f"{self.name}:{line}: could be one row, or columns of {len(parts[0]):,} rows"
        mend = "`orient: records` for one row, or `orient: columns`"
        may_be_table = len(parts[0]) > 1 and not _JSON_LINES_NAME.search(self.name)
        if may_be_table and len(parts) > 1 and by_column:
            self.warn(f"{said}. It was read as columns. Add {mend}.")
            return "columns"
        if may_be_table and any(map(_is_plain_column, parts)):
            raise BadInput(f"{said}; add {mend}")
        self.warn(f"{said}. It was read as one row. Add {mend}.")
        return None

    def _named(self, columns: list[str], cells: Any, line: int) -> Row:
        if not isinstance(cells, list) or len(cells) != len(columns):
            raise BadInput(
                f"{self.name}:{line}: a row is not a list of {len(columns)} cells, "
                "one for each column; mend that row"
            )
        return dict(zip(columns, cells, strict=True))


def _are_names(value: Any) -> bool:
    texts = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return texts and len(set(value)) == len(value)


def _are_numbers(labels: Row) -> bool:
    return bool(labels) and all(re.fullmatch(r"-?\d+", label) for label in labels)


def _are_columns(only: Row) -> bool:
    """Whether the values are all lists of one length, or all objects with the same keys."""
    first = next(iter(only.values()), None)
    if isinstance(first, list):
        return all(isinstance(part, list) and len(part) == len(first) for part in only.values())
    return isinstance(first, dict) and all(
        isinstance(part, dict) and part.keys() == first.keys() for part in only.values()
    )


def _is_plain_column(cells: list[Any] | Row) -> bool:
    """Whether the cells are all texts, or all numbers or truth values, apart from missing ones."""
    types = set(map(type, cells.values() if isinstance(cells, dict) else cells)) - {type(None)}
    return types <= {str} or types <= {int, float, bool}


def _labelled(labels: list[Any], rows: list[Row]) -> list[Row]:
    """The rows with their labels in a column `index`, unless these only count the rows."""
    if all(str(label) == str(place) for place, label in enumerate(labels)):
        return rows
    return [
        row if "index" in row else row | {"index": label}
        for label, row in zip(labels, rows, strict=True)
    ]


def _past_blanks(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def _constant(word: str) -> float | None:
    """NaN is how Python writes a missing value."""
    return None if word == "NaN" else float(word)


def _object(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        raise ValueError(f'"{Counter(key for key, _ in pairs).most_common(1)[0][0]}" is repeated')
    return row


def _nested_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            item
            for holder in level
            for item in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(item, dict | list)
        ]
    return bool(level)
