"""The one rule for counting tokens where no server does."""

TOKEN_CHARS = 4


def tokens_in(text: str) -> int:
    """The estimated number of tokens in a text, rounded up."""
    return -(-len(text) // TOKEN_CHARS)
