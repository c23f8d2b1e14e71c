"""Reads another tool's JSON as the objects that it holds, whatever their shape."""

from loadgen.profile.files.tables import Row, read_table
from loadgen.profile.files.text import Warn
from loadgen.profile.models.files import TableKeys


def json_objects(name: str, text: str, warn: Warn | None = None) -> list[Row]:
    """One object, the objects of an array, or one for each line. Empty if the text is not JSON."""
    if not text.lstrip().startswith(("{", "[")):
        return []
    return read_table(name, text, keys=TableKeys(orient="records"), warn=warn).rows
