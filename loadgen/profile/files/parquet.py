"""Turns a Parquet file into JSON text, with one row on each line.

It calls pyarrow, which pandas reads Parquet with. `read_parquet` unpacks a file whole before its
size is known, and makes 42.0 of 42 in a column that has a null.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from loadgen.errors import BadInput

_BATCH_ROWS = 1024


def parquet_text(name: str, data: bytes, max_bytes: int) -> str:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise BadInput(
            f"{name}: is Parquet, which needs pyarrow ({error}); install loadgen with its "
            "`parquet` extra, or run `pip install pyarrow`"
        ) from None
    too_large = BadInput(
        f"{name}: unpacks to more than the limit of {max_bytes // 2**20} MiB; "
        "keep fewer rows or columns"
    )
    lines, size = [], 0
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), pre_buffer=False)
        stored = sum(chunk.total_uncompressed_size for chunk in _column_chunks(file.metadata))
        values = sum(chunk.num_values for chunk in _column_chunks(file.metadata))
        names = file.metadata.num_rows * sum(len(each) + 3 for each in file.schema_arrow.names)
        if max(stored, names + 2 * values) > max_bytes:
            raise too_large
        # Every row may repeat the longest value, so a batch is kept to what could then be held.
        rows = min(_BATCH_ROWS, 4 * max_bytes // max(stored, 1))
        for batch in file.iter_batches(rows, use_threads=False):
            if batch.nbytes > max_bytes:
                raise too_large
            for line in _lines(batch):
                lines.append(line)
                size += len(line.encode()) + 2
            if size > max_bytes:
                raise too_large
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        raise BadInput(f"{name}: cannot be read as Parquet ({error}); export it again") from None
    return "[" + ",\n".join(lines) + "]"


def _column_chunks(metadata: Any) -> Iterator[Any]:
    for place in range(metadata.num_row_groups):
        yield from map(metadata.row_group(place).column, range(metadata.num_columns))


def _lines(batch: Any) -> Iterator[str]:
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json)
    for cells in zip(*map(_cells, batch.columns), strict=True):
        yield encoder.encode(dict(zip(batch.schema.names, cells, strict=True)))


def _cells(column: Any) -> Any:
    if column.type == "float32":  # or 0.1 would be 0.10000000149011612
        column = column.cast("string").cast("float64")
    elif column.type == "binary":  # some writers do not mark their text
        with suppress(ValueError):
            column = column.cast("string")
    return column.to_pylist(maps_as_pydicts="strict")


def _as_json(value: object) -> str | None:
    """A date or a decimal as text. Bytes, such as an image, have no place in a template."""
    return None if isinstance(value, bytes) else str(value)
