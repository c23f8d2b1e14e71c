import pytest

from loadgen.wire.core.reply import Usage
from loadgen.wire.llm.token_counts import (
    chat_usage,
    embeddings_usage,
    messages_usage,
    responses_usage,
)

COUNTS = {"prompt_tokens": 20, "completion_tokens": 424}


@pytest.mark.parametrize(
    ("more", "usage"),
    [
        ({"total_tokens": 1016}, Usage(20, 996)),
        (
            {"total_tokens": 444, "completion_tokens_details": {"reasoning_tokens": 400}},
            Usage(20, 424),
        ),
        ({"total_tokens": 0}, Usage(20, 424)),
        ({"prompt_cache_hit_tokens": 8}, Usage(20, 424, 8)),
        (
            {"prompt_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 9}},
            Usage(20, 424, 8, 9),
        ),
        ({"total_tokens": 1444, "cache_read_input_tokens": 1000}, Usage(1020, 424, 1000)),
    ],
    ids=["gemini", "openai", "no total", "deepseek", "cache writes", "cache beside the input"],
)
def test_chat_usage_as_each_provider_reports_it(more, usage):
    assert chat_usage(COUNTS | more, Usage()) == usage


def test_responses_report_cache_writes():
    details = {"cached_tokens": 2, "cache_write_tokens": 3}
    usage = {"input_tokens": 9, "output_tokens": 1, "input_tokens_details": details}
    assert responses_usage(usage) == Usage(9, 1, 2, 3)


def test_a_compaction_is_billed_beside_its_message():
    own = {"input_tokens": 10, "output_tokens": 1}
    steps = [{"type": "compaction", "input_tokens": 900, "output_tokens": 70}]
    assert messages_usage(own | {"iterations": [*steps, {"type": "message"} | own]}) == Usage(
        910, 71
    )


def test_embeddings_may_give_only_a_total_and_a_cut_count_is_none():
    assert embeddings_usage(b'"usage": {"total_tokens": 12}}') == Usage(12, 0)
    assert embeddings_usage(b'"usage": {"prompt_tokens": 1') == Usage()
