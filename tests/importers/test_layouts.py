import pandas as pd
import pytest

from loadgen.importers.detect import draft_from


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_each_json_layout_of_pandas_is_imported(tmp_path, orient):
    chats = [[{"from": "human", "value": word}] for word in ("first", "second")]
    pd.DataFrame({"conversations": chats}).to_json(tmp_path / "chats.json", orient=orient)
    draft = draft_from(tmp_path / "chats.json", tmp_path / "own.yaml", None)
    rows = "".join(draft.files.values())
    assert (rows.count("first"), rows.count("second")) == (1, 1)
