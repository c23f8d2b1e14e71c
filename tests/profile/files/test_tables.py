import csv
import io
import json
from random import Random

import pytest

from loadgen.errors import BadInput
from loadgen.profile.files.cells import numbers
from loadgen.profile.files.tables import read_table
from loadgen.profile.files.text import read_text

PIECES = ["007", "a", "é", "€", ",", ";", "\t", '"', "\n", " ", "{{ x }}", "|", "1,5", "[", "{"]
COLUMNS = ["id", "question", "answer"]


def cell(random):
    return "".join(random.choices(PIECES, k=random.randrange(6))).strip()


def saved_as_csv(rows, random):
    delimiter, out = random.choice(",;\t|"), io.StringIO()
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n", quoting=quoting)
    spare = [""] * random.randrange(2)
    out.write(random.choice(["", f"sep={delimiter}\n"]))
    out.write(random.choice(["", 'Our 5" tasks, by id; v2\n\n', f"Tasks{delimiter * 2}\n"]))
    writer.writerow([random.choice([c, c.upper(), f" {c.title()} "]) for c in COLUMNS] + spare)
    for row in rows:
        writer.writerows([row + spare] + [["", "", ""]] * random.randrange(2))
    return out.getvalue()


def saved_as_json(rows, random):
    objects = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    lines = "\n\n".join(json.dumps(each, ensure_ascii=False) for each in objects)
    return random.choice([lines, json.dumps(objects, indent=1), json.dumps({"data": objects})])


def test_rows_survive_however_they_are_saved(tmp_path):
    for seed in range(400):
        random = Random(seed)
        rows = [[f"00{n}", cell(random), cell(random)] for n in range(random.randint(1, 5))]
        text = random.choice([saved_as_csv, saved_as_csv, saved_as_json])(rows, random)
        text = text.replace("\n", random.choice(["\n", "\r\n", "\r"]))
        encoding = random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        (tmp_path / "t").write_bytes(text.encode(encoding))
        table = read_table("t", read_text(tmp_path / "t", 2**20, print), COLUMNS)
        assert [[row[table.column(c)] for c in COLUMNS] for row in table.rows] == rows, seed


def test_any_text_is_read_or_refused():
    for seed in range(1500):
        random = Random(seed)
        pieces = [*PIECES, "}", "]", ":", '"id"', "sep=", "\n"]
        try:
            table = read_table("t", "".join(random.choices(pieces, k=seed % 20)), ["id"])
        except BadInput as error:
            assert str(error).startswith("t:")
        else:
            assert len(table.rows) == len(table.lines)


def test_a_lone_column_keeps_its_commas():
    table = read_table("t", 'Prompts\nquestion\nYes, but why; how?\n"a, b"\n', ["question"])
    assert table.rows == [{"question": "Yes, but why; how?"}, {"question": "a, b"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,q\n1,a,b\n", "t:2: has more cells"),
        ("id,q\n1,a\n2\n", "t:3: has 1 of the 2 cells"),
        ('id,q\n1,"a\n2,b\n', "t:2: a quote is not closed"),
        ("id,q,n\n1,a,2\nTotal,,2\n", "t:3: looks like a row of totals"),
        ("id,q,q\n1,a,b\n", 't:1: two columns are named "q"'),
        ('{"id": 1, "id": 2}', 't:1: is not JSON ."id" is repeated'),
        ('[{"id": 1},\n{"id": 2}', "t:2: .* cut short"),
        ('{"id": 1}\n[1]', "t:2: a row is not an object"),
        ('{"id": ' + "[" * 70 + "]" * 70 + "}", "nested more than 64"),
        ("[" * 100_000, "nested more than 64"),
    ],
    ids=range(10),
)
def test_a_broken_table_is_refused_with_its_line(text, message):
    with pytest.raises(BadInput, match=message):
        read_table("t", text, ["id"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("q\nこんにちは。".encode("shift_jis"), "is not UTF-8"),
        ("”\n".encode() + b"\xe9", "is not UTF-8"),
        ("q\na".encode("utf-16-le"), ":1: holds a zero byte"),
        (b"\xd0\xcf\x11\xe0", ".xls workbook"),
        (b"x" * (2**20 + 1), "limit of 1 MiB"),
    ],
    ids=range(5),
)
def test_bytes_that_would_be_misread_are_refused(tmp_path, data, message):
    (tmp_path / "t").write_bytes(data)
    with pytest.raises(BadInput, match=message):
        read_text(tmp_path / "t", 2**20, print)


@pytest.mark.parametrize(
    ("text", "encodings"),
    [
        ("", ["cp1252"]),
        ("é", ["cp1252"]),
        ("q\n“Hi” costs €5…\n", ["cp1252"]),
        ("q\n½ ± ° ² µ ©®™\n", ["cp1252"]),
        ("q\n" + "plain\n" * 1000 + "café\n", ["cp1252"]),
        ("q\nÃ©\n", []),
        ("# coding: cp1252\né\n", []),
        ("q\n\x1b[0m 日本語 😀\x01\n", []),
    ],
    ids=range(8),
)
def test_text_is_read_exactly_however_odd_it_looks(tmp_path, text, encodings):
    for encoding in ["utf-8", "utf-8-sig", "utf-16", *encodings]:
        (tmp_path / "t").write_bytes(text.encode(encoding))
        warnings = []
        assert read_text(tmp_path / "t", 2**20, warnings.append) == text, encoding
        assert len(warnings) == (encoding == "cp1252" and not text.isascii()), encoding


def column(cells, delimiter=";", **options):
    text = "".join(f'"{each}"{delimiter}x\n' for each in ["n", *cells])
    return numbers(read_table("t", text, ["n"]), "n", **options)


def test_numbers_keep_their_value_in_any_notation_or_are_refused():
    refused = 0
    for seed in range(500):
        random = Random(seed)
        decimals, (group, mark) = seed % 5, random.choice([",.", ".,", " ,", "'.", "_.", "_,"])
        values = [round(random.uniform(-1, 9) * 10 ** (seed % 7), decimals) for _ in range(3)]
        spelling = str.maketrans({",": group.strip("_"), ".": mark})
        try:
            found = column([f"{value:,.{decimals}f}".translate(spelling) for value in values])
        except BadInput:
            assert decimals in (0, 3), seed
            refused += 1
        else:
            assert list(map(float, found)) == values, seed
    assert refused < 100


def test_a_number_with_two_readings_needs_another_cell_to_settle_it():
    assert column(["1,234", "2,5"]) == ["1.234", "2.5"]
    assert column(["1,234", "2.5"]) == ["1234", "2.5"]
    assert column(["1.234"], ",") == ["1.234"]
    assert column(["1.234", "1,234"], whole=True) == ["1234", "1234"]
    with pytest.raises(BadInput, match=r't:2: "1,234" in "n" could be 1234 or 1\.234'):
        column(["1,234"])
    with pytest.raises(BadInput, match=r"t:3: .* another decimal mark"):
        column(["1,5", "2.5"])
