"""The tokens that went on failed and repeated attempts."""

import pandas as pd

from loadgen.failures import FailureKind

WASTE_COLUMNS = ["input_tokens", "output_tokens", "failure"]  # besides `logical` and `failed`


def wasted_tokens(rows: pd.DataFrame) -> int | None:
    """The tokens of every attempt but each call's first success; None if no tokens are known."""
    tokens = rows["input_tokens"].add(rows["output_tokens"], fill_value=0)
    if tokens.isna().all():
        return None
    useful = rows.loc[~rows["failed"], "logical"].drop_duplicates().index
    wasted = int(tokens.sum() - tokens[useful].sum())
    # A model goes on working for a caller who has left, and nobody hears what that cost.
    kinds = set(rows["failure"][rows["failed"] & tokens.isna()].unique())
    return None if not wasted and kinds - {FailureKind.STATUS, FailureKind.REDIRECT} else wasted
