"""The tokens that went on failed and repeated attempts."""

import pandas as pd

# What `wasted_tokens` reads, besides `logical` and `failed`.
WASTE_COLUMNS = ["input_tokens", "output_tokens", "likely_input", "likely_output", "estimated"]


def wasted_tokens(rows: pd.DataFrame) -> int | None:
    """The tokens of every attempt but each call's first success, estimates included.

    None if no tokens are known.
    """
    reported = rows["input_tokens"].add(rows["output_tokens"], fill_value=0)
    if reported.isna().all() and not rows["estimated"].any():
        return None
    tokens = reported.fillna(0) + rows["likely_input"] + rows["likely_output"]
    useful = rows.loc[~rows["failed"], "logical"].drop_duplicates().index
    return round(float(tokens.drop(useful).sum()))
