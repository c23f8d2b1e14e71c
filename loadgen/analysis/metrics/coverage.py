"""How much of each data file a run covered."""

from collections.abc import Iterator

import msgspec
import pandas as pd

from loadgen.analysis import words
from loadgen.records import DataFile


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of `data` in summary.json: the rows of one file that some tasks used."""

    file: str
    names: list[str]  # of the tasks that read it
    tasks: int
    rows: int  # distinct rows in the file
    covered: int  # those of them that the tasks used
    unreached: int  # rows at the end of a file that is read in order, which no task came to

    @property
    def sentence(self) -> str:
        covered = f"{self.covered:,} of the {words.counted(self.rows, 'distinct row')}"
        text = f"{words.counted(self.tasks, 'task')} used {covered} of {self.file}"
        return f"{text}: only the top of the file." if self.unreached else f"{text}."


def coverage(
    files: dict[str, DataFile], tasks: pd.DataFrame, run_tasks: pd.DataFrame
) -> list[Coverage]:
    """The coverage of each file that these tasks read.

    `once` data is shared out among the stages, so how far it was read is a matter of the whole run.
    """
    found = []
    for data, names in _readers(files):
        rows = tasks["row"][tasks["name"].isin(names)].dropna()
        if rows.empty:
            continue
        reached = rows.max() + 1
        if data.order == "random":
            reached = data.rows
        elif data.order == "once":
            reached = run_tasks["row"][run_tasks["name"].isin(names)].max() + 1
        found.append(
            Coverage(
                file=data.file,
                names=names,
                tasks=len(rows),
                rows=data.rows,
                covered=rows.nunique(),
                unreached=data.rows - int(reached),
            )
        )
    return found


def _readers(files: dict[str, DataFile]) -> Iterator[tuple[DataFile, list[str]]]:
    """Each file, with the tasks that share one place in it. Only `once` data is shared."""
    shared: dict[DataFile, list[str]] = {}
    for name, data in files.items():
        if data.order == "once":
            shared.setdefault(data, []).append(name)
        else:
            yield data, [name]
    yield from shared.items()
