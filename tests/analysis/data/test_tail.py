from loadgen.records import Note, Tail, append, encode_lines


def test_a_tail_reads_whole_lines_of_any_length_and_counts_the_damaged(tmp_path):
    path = tmp_path / "events.jsonl"
    notes = [Note("x" * size) for size in (1, 200_000, *range(1000))]
    last, joined = encode_lines([Note("last")]), encode_lines(notes[:1]).strip() * 2
    append(
        path, encode_lines(notes) + joined + b"\n" + encode_lines(notes) + b"\xff\n\n" + last[:9]
    )
    tail = Tail(path, Note)
    assert (list(tail.read()), tail.damaged, tail.torn) == (notes * 2, 2, True)
    append(path, last[9:])
    assert (list(tail.read()), tail.damaged, tail.torn) == ([Note("last")], 2, False)
