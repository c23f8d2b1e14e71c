"""The keys that say how to read a table, wherever a profile names one."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator

from loadgen.profile.models.values import Model, Name, wrong


def _encoding(name: str) -> str:
    try:
        codec = codecs.lookup(name.lower().replace("windows-", "cp")).name
        "a".encode(codec)  # which fails for a codec such as base64
    except (LookupError, ValueError):
        raise wrong(f'"{name}" is not an encoding; write it like windows-1250') from None
    return codec.removesuffix("-sig")


class TableKeys(Model):
    encoding: Annotated[Name, AfterValidator(_encoding)] | None = None
    """Of a file that is not Unicode, like windows-1250 or shift_jis. Windows-1252 if left out."""
    sheet: Name | None = None
    """The sheet of a workbook, where several have the columns."""
    quoted: bool | None = None
    """true: double quotes enclose cells, as in CSV. false: they are text, and a line is a row."""
    orient: Literal["records", "columns", "index"] | None = None
    """The layout of JSON, by pandas' name for it, where the file does not show it."""
