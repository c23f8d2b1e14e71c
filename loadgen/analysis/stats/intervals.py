"""95% intervals that allow for failures that come in clumps, or from the same data rows."""

import math

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

Z = 1.959963984540054
BATCHES = 10
T = 2.262157162798205  # Student's t, 9 degrees of freedom


class Estimate(msgspec.Struct, frozen=True):
    """A figure and its 95% interval. They are None where there was nothing to count."""

    rate: float | None = None
    low: float | None = None
    high: float | None = None


def wilson(share: float, n: float, z: float = Z) -> tuple[float, float]:
    """Wilson's score interval for a share of `n` independent trials."""
    centre = (share + z * z / (2 * n)) / (1 + z * z / n)
    half = z * math.sqrt(share * (1 - share) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return (0.0 if share == 0 else centre - half), (1.0 if share == 1 else centre + half)


def batch_means(values: NDArray[np.float64], batches: int = BATCHES) -> NDArray[np.float64]:
    return np.array([batch.mean() for batch in np.array_split(values, batches)])


def rate_of(hits: ArrayLike, rows: NDArray[np.int64] | None = None) -> Estimate:
    """The share of true values, given in the order in which they happened.

    The interval is the wider of Wilson's, and Wilson's with t on the effective sample size
    p(1 - p) / Var(mean), where Var(mean) comes from the means of ten consecutive batches.
    `rows` numbers the data row of each value, with -1 for none, and may widen it further.
    """
    values = np.asarray(hits, dtype=np.float64)
    if not len(values):
        return Estimate()
    means = batch_means(values) if len(values) >= BATCHES else None
    estimate = rate_from(float(values.mean()), len(values), means)
    if rows is None:
        return estimate
    _, codes = np.unique(rows[rows >= 0], return_inverse=True)
    return by_rows(estimate, len(values), np.bincount(codes), np.bincount(codes, values[rows >= 0]))


def rate_from(share: float, count: int, means: NDArray[np.float64] | None) -> Estimate:
    """The same estimate as `rate_of`, from a share and the means of its batches."""
    low, high = wilson(share, count)
    if means is not None and (variance := float(means.var(ddof=1)) / BATCHES):
        clustered = wilson(share, share * (1 - share) / variance, T)
        low, high = min(low, clustered[0]), max(high, clustered[1])
    return Estimate(share, low, high)


def by_rows(estimate: Estimate, count: int, uses: ArrayLike, hits: ArrayLike) -> Estimate:
    """Widens the interval of a share of `count` values, some of which repeat a data row.

    `uses` and `hits` are each row's totals. Values with no row stand alone. The effective sample
    size comes from how much the rows differ. However alike they are, the next row may not be, so
    neither bound is nearer to 0 or 1 than so many rows could show.
    """
    sizes, sums = np.asarray(uses, dtype=np.float64), np.asarray(hits, dtype=np.float64)
    share, low, high = estimate.rate, estimate.low, estimate.high
    if share is None or low is None or high is None or sizes.max(initial=0) < 2:
        return estimate
    alone, alone_hits = count - sizes.sum(), share * count - sums.sum()
    fewest = float(count**2 / (sizes @ sizes + alone))  # Kish's effective number of rows
    low, high = min(low, wilson(1, fewest)[0]), max(high, wilson(0, fewest)[1])
    squares = ((sums - share * sizes) ** 2).sum()
    squares += alone_hits * (1 - share) ** 2 + (alone - alone_hits) * share**2
    if 0 < share < 1 and squares > 0:
        clusters = len(sizes) + alone
        size = share * (1 - share) * count**2 / squares * (clusters - 1) / clusters
        clustered = wilson(share, max(float(size), fewest))
        low, high = min(low, clustered[0]), max(high, clustered[1])
    return Estimate(share, low, high)


def ratio_of(amounts: ArrayLike, counts: ArrayLike) -> Estimate:
    """sum(amounts) / sum(counts), such as attempts a call, with a delta-method interval.

    It is the wider of the interval for independent rows and the one from ten batches. With
    fewer rows than batches there is none.
    """
    top, bottom = np.asarray(amounts, dtype=np.float64), np.asarray(counts, dtype=np.float64)
    if not bottom.sum():
        return Estimate()
    ratio = float(top.sum() / bottom.sum())
    if len(top) < BATCHES:
        return Estimate(ratio)
    residuals = (top - ratio * bottom) / bottom.mean()
    half = max(
        Z * residuals.std(ddof=1) / math.sqrt(len(residuals)),
        T * batch_means(residuals).std(ddof=1) / math.sqrt(BATCHES),
    )
    return Estimate(ratio, ratio - float(half), ratio + float(half))


def weighted_sum(*terms: tuple[float, ArrayLike]) -> Estimate:
    """A weighted sum of independent shares, each given as its true-or-false values.

    The interval is by Newcombe's method: square and add the distances from each share to its own
    limits.
    """
    total = down = up = 0.0
    for weight, hits in terms:
        own = rate_of(hits)
        low, rate, high = sorted(weight * (value or 0) for value in (own.low, own.rate, own.high))
        total, down, up = total + rate, down + (rate - low) ** 2, up + (high - rate) ** 2
    return Estimate(total, total - math.sqrt(down), total + math.sqrt(up))


def difference(before: Estimate, after: Estimate) -> Estimate:
    """`after` minus `before`, for independent figures, with an interval by Newcombe's method."""
    if before.rate is None or after.rate is None:
        return Estimate()
    change = after.rate - before.rate
    if before.low is None or before.high is None or after.low is None or after.high is None:
        return Estimate(change)
    down = math.hypot(after.rate - after.low, before.high - before.rate)
    up = math.hypot(after.high - after.rate, before.rate - before.low)
    return Estimate(change, change - down, change + up)


def mean_of(values: ArrayLike, floor: float = 0.0) -> Estimate:
    """The mean of values in the order in which they happened. None can be under `floor`."""
    mean = ratio_of(values, np.ones(np.size(values)))
    return mean if mean.low is None else Estimate(mean.rate, max(mean.low, floor), mean.high)


def autocorrelation_time(values: ArrayLike) -> float:
    """How many consecutive values are worth one independent one: 1 + 2 x their autocorrelations.

    The sum stops at the first autocorrelation that is not positive.
    """
    series = np.asarray(values, dtype=np.float64)
    if len(series) < BATCHES or not series.std():
        return 1.0
    spectrum = np.fft.rfft(series - series.mean(), 2 * len(series))
    covariance = np.fft.irfft(spectrum * spectrum.conj())[: len(series)]
    first_gap = int(np.argmax(covariance <= 0))
    return float(1 + 2 * covariance[1:first_gap].sum() / covariance[0])
