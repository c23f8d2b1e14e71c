"""Measures how far a share has fallen below its usual level, as evidence against chance."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_TINY = 1e-12  # keeps log(0) out of a term that is multiplied by 0


def surprise(
    share: ArrayLike, count: ArrayLike, usual: float, usual_count: float
) -> NDArray[np.float64]:
    """The log-likelihood ratio of two different shares to one; 0 if `share` is not the lower.

    Where the two are truly the same, it exceeds x in fewer than one case in e^x.
    """
    share, count = np.asarray(share, np.float64), np.asarray(count, np.float64)
    pooled = (share * count + usual * usual_count) / (count + usual_count)
    ratio = count * _divergence(share, pooled) + usual_count * _divergence(usual, pooled)
    return np.where(share < usual, ratio, 0.0)


def _divergence(share: ArrayLike, other: ArrayLike) -> NDArray[np.float64]:
    """The Kullback-Leibler divergence of one share from another."""
    p, q = (np.asarray(each, np.float64).clip(_TINY, 1 - _TINY) for each in (share, other))
    return np.asarray(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
