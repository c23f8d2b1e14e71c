"""Workbooks, gzip, Parquet, pandas' JSON and encodings, as the libraries write them."""

import datetime
import gzip
import io
import json
import re
import subprocess
import sys
import zipfile
from decimal import Decimal
from random import Random

import msgspec
import openpyxl
import pandas as pd
import pytest

from loadgen.errors import BadInput
from loadgen.profile.files.cells import numbers
from loadgen.profile.files.tables import read_table
from loadgen.profile.files.text import read_text
from loadgen.profile.files.traces import read_trace
from loadgen.profile.load import load_file
from loadgen.profile.models.files import TableKeys
from loadgen.profile.models.stages import Replay

ROWS = [{"id": "007", "q": "przesyłka, 1\n2"}, {"id": "008", "q": 'a "b"'}]
MIB = 2**20


@pytest.fixture
def read(tmp_path):
    """Reads bytes as a table, and keeps its warnings in `read.warnings`."""

    def read(data, wanted=("id", "q"), **keys):
        (tmp_path / "t").write_bytes(data.encode() if isinstance(data, str) else data)
        keys, read.warnings = TableKeys(**keys), []
        text = read_text(tmp_path / "t", MIB, read.warnings.append, keys.encoding)
        return read_table("t", text, wanted, keys, read.warnings.append)

    return read


def workbook(change=None, **sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book.worksheets[0])
    book.save(out)
    return out.getvalue()


def rewritten(data, old, new):
    """The workbook with a change in its XML, for what openpyxl does not write."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(out, "w", 8) as copy:
        for name in source.namelist():
            copy.writestr(name, re.sub(old, new, source.read(name)))
    return out.getvalue()


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_each_json_layout_of_pandas_gives_the_rows(read, orient):
    for frame in (pd.DataFrame(ROWS), pd.DataFrame(ROWS, index=[9, 4]), pd.DataFrame(ROWS[:1])):
        for wanted in (["id", "q"], ["q"]):
            table = read(frame[wanted].to_json(orient=orient), wanted)
            found = [{name: row[name] for name in wanted} for row in table.rows]
            assert (found, read.warnings) == (frame[wanted].to_dict("records"), [])


def test_a_file_of_one_row_that_holds_lists_or_objects_stays_one_row():
    lists, objects = {"id": [1, 2], "q": ["a", "b"]}, {"id": {"n": 1, "of": "a"}}
    objects["q"] = objects["id"]
    for name, row in (("t.jsonl", lists), ("t.jsonl", {"q": ["a", "b"]}), ("t.json", objects)):
        warnings = []
        assert read_table(name, json.dumps(row), ["q"], warn=warnings.append).rows == [row]
        assert "read as one row" in warnings[0]
    assert len(read_table("t.json", json.dumps(lists), ["q"], warn=warnings.append).rows) == 2
    assert "read as columns" in warnings[1]


def test_a_tar_archive_is_named_as_one(read, tmp_path):
    pd.DataFrame(ROWS).to_csv(tmp_path / "t.csv.tar.gz")
    with pytest.raises(BadInput, match="is a tar archive"):
        read((tmp_path / "t.csv.tar.gz").read_bytes())


def test_pandas_lengths_of_time_give_the_pace():
    frame = pd.DataFrame({"offset": pd.to_timedelta([0, 1.25, 90_061], unit="s")})
    for text in (frame.to_csv(), frame.to_json(orient="table")):
        assert read_trace(Replay(trace="t"), text).offsets_s == [0, 1.25, 90_061]


def test_lists_of_columns_and_a_header_of_names_give_the_rows(read):
    assert read(json.dumps(pd.DataFrame(ROWS).to_dict("list"))).rows == ROWS
    assert read(json.dumps([["id", "q"], *(list(row.values()) for row in ROWS)])).rows == ROWS
    with pytest.raises(BadInput, match=r'its cells have no names.*orient="records"'):
        read(pd.DataFrame(ROWS).to_json(orient="values"))


def test_an_object_that_may_be_a_row_or_a_table_needs_orient(read):
    for text in (pd.DataFrame(ROWS, index=["a", "b"]).to_json(), '{"q": ["first", "second"]}'):
        with pytest.raises(BadInput, match=r"t:1: could be one row, .* `orient: columns`"):
            read(text)
        assert len(read(text, orient="columns").rows) == 2
        assert read(text, orient="records").rows == [json.loads(text)]
    assert len(read('{"q": {"text": "Hi", "n": 1}}').rows) == len(read.warnings) == 1


@pytest.mark.parametrize("above", ["# from the logs", "// v2\n", "```jsonl", "Here you are:\n```"])
def test_json_below_a_comment_or_a_fence_gives_that_cause(read, above):
    for text in ("\n".join(map(json.dumps, ROWS)), json.dumps(ROWS, indent=1)):
        with pytest.raises(BadInput, match=r"t:1: has a comment, a code fence .* on line [23]"):
            read(f"{above}\n{text}")
    with pytest.raises(BadInput, match=r"t:2: is not JSON .a comment or a code fence"):
        read('{"id": 1}\n```')


def test_the_end_of_a_code_fence_is_not_a_row(read):
    with pytest.raises(BadInput, match="t:1: is in a code fence"):
        read("```csv\nq\nHi\n```\n")


@pytest.mark.parametrize("delimiter", "\t,;")
def test_stray_quotes_never_merge_rows_in_silence(read, delimiter):
    text = 'id|q\n1|"Hi\n2|there\n3|size 5"\n'.replace("|", delimiter)
    with pytest.raises(BadInput, match=r"t:2: quotes join 3 lines .* `quoted: false`"):
        read(text)
    assert [row["q"] for row in read(text, quoted=False).rows] == ['"Hi', "there", 'size 5"']
    assert (len(read(text, quoted=True).rows), read.warnings) == (1, [])


def test_a_cell_of_several_lines_is_read_and_warned_of_only_if_they_look_like_rows(read):
    assert (len(read('id,q\n1,"Dear Sir,\nhelp"\n').rows), read.warnings) == (1, [])
    for text in ('id,q\nann,"Hi\nbob,there"\n', 'q\n"Hi\nthere"\n'):
        assert len(read(text).rows) == 1
        assert read.warnings[0].startswith("t:2: quotes join 2 lines")


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("przesyłka", "Windows-1250"), ("Москва", "cp1251"), ("こんにちは", "shift_jis")],
)
def test_encoding_names_how_a_file_that_is_not_unicode_is_read(read, word, encoding):
    text = f"q\n{word}\n"
    assert read(gzip.compress(text.encode(encoding)), encoding=encoding).rows == [{"q": word}]
    assert f"was read as {TableKeys(encoding=encoding).encoding}" in read.warnings[0]
    assert (read(text, encoding=encoding).rows, read.warnings) == ([{"q": word}], [])


def test_encoding_can_be_strict_and_must_be_one(read):
    assert read("q\né".encode("utf-16-le"), encoding="UTF-16LE").rows == [{"q": "é"}]
    with pytest.raises(BadInput, match="is not utf-8 text"):
        read(b"q\ncaf\xe9", encoding="utf-8-sig")
    for name in ("ansi", "base64", "\0"):
        with pytest.raises(ValueError, match="is not an encoding"):
            TableKeys(encoding=name)


def test_a_sheets_cells_are_read_as_they_are_shown(read):
    day = datetime.datetime(2024, 1, 31)
    cells = ["007", 7, 42.0, 0.1 + 0.2, 1e-7, True, day.date(), day.replace(hour=9), "NA", None]
    shown = ["007", "00007", "42", "0.3", "0.0000001", "true", "2024-01-31", "2024-01-31 09:00:00"]

    def change(sheet):
        sheet["B5"].number_format = "00000"
        sheet.merge_cells("A1:B1")
        sheet.merge_cells("A4:A13")
        sheet["E6"] = "a note beside the table"

    rows = [["Our tasks"], [], ["id", "q"], *(["same", cell] for cell in cells)]
    table = read(workbook(change, data=[*rows[:-1], ["same"], ["last"]]))
    assert [row["q"] for row in table.rows] == [*shown, "NA", ""]
    assert [row["id"] for row in table.rows] == ["same"] * 9 + ["last"]
    assert table.lines == [*range(4, 13), 14]


def test_a_sheets_number_is_not_read_by_the_decimal_mark_of_its_text(read):
    with pytest.raises(BadInput, match="another decimal mark"):
        numbers(read(workbook(data=[["q"], [1.234], ["2,5"]])), "q")
    assert numbers(read(workbook(data=[["q"], ["4.808"], [7]])), "q", whole=True) == ["4808", "7"]


def test_a_traces_block_ids_may_be_written_with_a_point():
    rows = [{"ts_s": n, "input_tokens": 600, "hash_ids": [0.0, n + 1.0]} for n in range(2)]
    assert repr(read_trace(Replay(trace="t"), json.dumps(rows)).blocks) == "[[0, 1], [0, 2]]"


def test_the_sheet_is_the_one_with_the_columns_or_is_asked_for(read):
    a, b = [["id", "q"], [1, "a"]], [["id", "q"], [2, "b"]]
    assert read(workbook(notes=[["Read me"]], empty=[], b=b)).rows[0]["q"] == "b"
    hidden = workbook(lambda sheet: setattr(sheet, "sheet_state", "hidden"), a=a, b=b)
    assert [read(hidden, **keys).rows[0]["q"] for keys in ({}, {"sheet": "a"})] == ["b", "a"]
    with pytest.raises(BadInput, match="add `sheet`, with one of: a, b"):
        read(workbook(a=a, b=b))
    with pytest.raises(BadInput, match='has no sheet "Dta"; did you mean "data"'):
        read(workbook(data=a), sheet="Dta")


def test_a_formula_gives_its_saved_value_and_is_refused_with_none(read):
    data = workbook(data=[["id", "q", "other"], [1, "=6*7", "#N/A"]])
    empty = rb"</f><v\s*(/>|></v>)"
    assert read(rewritten(data, empty, b"</f><v>42</v>")).rows[0]["q"] == "42"
    assert read(data, ["id"]).rows[0]["id"] == "1"
    for unsaved in (data, rewritten(data, empty, b"</f><v>0</v>")):
        with pytest.raises(BadInput, match='t:2: "q" is a formula with no saved value'):
            read(unsaved)
    with pytest.raises(BadInput, match='t:2: "other" is the error #N/A'):
        read(data, ["other"])


def test_a_huge_declared_range_costs_nothing(read):
    data = workbook(lambda sheet: sheet.merge_cells("D1:D2"), data=[["id", "q"], [1, "a"]])
    data = rewritten(data, rb'ref="[A-Z]1:D2"', b'ref="D1:XFD1048576"')
    assert read(data).rows == [{"id": "1", "q": "a"}]


def test_a_small_file_that_unpacks_past_the_limit_is_refused(read):
    small = workbook(data=[["q"], ["tiny"]])
    for data in (gzip.compress(b"q\n" * MIB), rewritten(small, b"tiny", b"x" * MIB)):
        with pytest.raises(BadInput, match="unpacks to more than the limit of 1 MiB"):
            read(data)


def test_a_damaged_file_is_read_or_refused(read):
    wholes = [workbook(data=[["id", "q"], [1, "a"]]), gzip.compress(b"id,q\n1,a\n")]
    for seed in range(60):
        random = Random(seed)
        data = bytearray(wholes[seed % 2])
        data[random.randrange(len(data))] ^= 255
        try:
            table = read(bytes(data[: random.choice([None, random.randrange(len(data))])]))
        except BadInput:
            continue
        assert table.rows in ([{"id": "1", "q": "a"}], []), seed


@pytest.mark.slow  # only the slow tests install the optional pyarrow
def test_parquet_keeps_its_types_and_its_limit(read):
    pyarrow = pytest.importorskip("pyarrow")
    assert read(pd.DataFrame(ROWS).to_parquet()).rows == ROWS
    columns = {
        "id": pd.array([42, None], "Int64"),
        "share": pd.array([0.1, 2], "float32"),
        "price": [Decimal("1.10"), None],
        "at": pd.to_datetime(["2024-01-31 09:00:05.25+01:00", None]),
        "tags": [[{"a": 1}], []],
        "q": pd.array([b"hi", b""], pd.ArrowDtype(pyarrow.binary())),
    }
    table = read(pd.DataFrame(columns).to_parquet())
    first = [42, 0.1, "1.10", "2024-01-31 09:00:05.250000+01:00", [{"a": 1}], "hi"]
    assert repr(list(table.rows[0].values())) == repr(first)
    assert (table.rows[1]["id"], table.lines) == (None, [1, 2])
    for cells in (["x" * 10_000] * 200, [0] * MIB):
        with pytest.raises(BadInput, match="unpacks to more than the limit of 1 MiB"):
            read(pd.DataFrame({"q": cells}).to_parquet())
    with pytest.raises(BadInput, match="cannot be read as Parquet"):
        read(pd.DataFrame(ROWS).to_parquet()[:-20])


def test_parquet_without_its_extra_says_what_to_install(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(BadInput, match="install loadgen with its `parquet` extra"):
        read(b"PAR1\x15\0PAR1")


WORKER = """
import json, resource, sys, msgspec
from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
source = msgspec.json.decode(sys.stdin.buffer.read(), type=Source)
print(json.dumps([data.rows for data in load(source).data.values()]))
print(sorted({"pandas", "openpyxl", "pyarrow"} & set(sys.modules)))
import psutil
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 30 * 2**20, -1))
source.files["a.xlsx"] = "q\\n" + "a\\n" * 10**6
try:
    load(source)
except BadInput as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a limit on memory")
def test_a_worker_gets_the_same_rows_with_no_files_and_says_when_they_do_not_fit(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_parquet(tmp_path / "b.parquet")
    frame.to_json(tmp_path / "c.jsonl.gz", orient="records", lines=True)
    frame.to_csv(tmp_path / "d.csv.gz", index=False, encoding="cp1250")
    files = [{"file": path.name} for path in sorted(tmp_path.iterdir())]
    files[-1]["encoding"] = "windows-1250"
    profile = {
        "target": {"kind": "http", "url": "http://127.0.0.1:8000/chat"},
        "tasks": [{"name": f["file"], "data": f, "turns": [{"say": "{{ q }}"}]} for f in files],
        "stages": [{"name": "s", "users": 1}],
    }
    (tmp_path / "p.yaml").write_text(json.dumps(profile))
    sent = msgspec.json.encode(load_file(tmp_path / "p.yaml").source)
    for each in files:
        (tmp_path / each["file"]).unlink()
    ran = subprocess.run([sys.executable, "-c", WORKER], input=sent, capture_output=True)
    rows, libraries, refusal = ran.stdout.decode().splitlines()
    assert (json.loads(rows), libraries) == ([ROWS] * 4, "[]")
    assert "a.xlsx: does not fit in memory" in refusal


def test_a_workbooks_escaped_control_characters_are_read_as_themselves(read):
    data = workbook(one=[["q"], ["a_x000B_b_x000D_\nc_x001B_[0m"]])
    assert read(data).rows == [{"q": "a\vb\nc\x1b[0m"}]
