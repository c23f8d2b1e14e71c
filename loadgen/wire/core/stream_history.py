"""Decides, from how a server's streams have ended, whether and how late the next is read."""

from collections import deque

RECENT_STREAMS = 20  # this many in a row must have ended cleanly
TRIAL_STREAMS = 4  # only this many are deferred at once, until as many have ended cleanly
SAMPLE_EVERY = 20
_MOST_UNCLEAN, _REMEMBERED_STREAMS = 0.01, 1000
TICK_S = 0.012  # between reads of a stream that may end at any moment
_EARLY_S = 0.25  # between reads while it is shorter than any recent one
_LENGTH_SHARE = 0.015  # of a long stream, between its reads
_FEWEST_PACKETS_A_READ = 2  # a read on a timer costs more than one that a packet prompts


class ServerHistory:
    """How a server's streams have ended, and so whether the next may be deferred."""

    def __init__(self) -> None:
        self.lengths_s: deque[float] = deque(maxlen=RECENT_STREAMS)
        # These two are of the streams that were read token by token.
        self.closings_s: deque[float] = deque(maxlen=RECENT_STREAMS)  # last token to last packet
        self.packets_per_delta: deque[float] = deque(maxlen=RECENT_STREAMS)
        self.packet_gap_s = 0.0  # the mean, in the last of them
        self.deferred_now = 0
        self._ended = self._unclean = 0.0
        self._clean_in_a_row = self._clean_trials = self._since_sample = 0

    def defers_next(self) -> bool:
        if self._clean_in_a_row < RECENT_STREAMS or self._unclean > _MOST_UNCLEAN * self._ended:
            return False
        if self._clean_trials < TRIAL_STREAMS:
            return self.deferred_now < TRIAL_STREAMS
        self._since_sample = (self._since_sample + 1) % SAMPLE_EVERY
        return self._since_sample > 0

    def next_wait_s(self, age_s: float) -> float | None:
        """How long to leave a stream of this age unread. None is to read it as it comes."""
        lengths_s = sorted(self.lengths_s)
        early_s = min(_EARLY_S, lengths_s[0] + TICK_S / 2 - age_s)
        likely_s = max(age_s, lengths_s[len(lengths_s) // 2])
        wait_s = max(TICK_S, _LENGTH_SHARE * likely_s, early_s)
        return wait_s if wait_s >= _FEWEST_PACKETS_A_READ * self.packet_gap_s else None

    def note_end(self, *, clean: bool, deferred: bool) -> None:
        """A stream ends cleanly if deferring it did not, or would not, change its times."""
        if self._ended >= _REMEMBERED_STREAMS:
            self._ended, self._unclean = self._ended / 2, self._unclean / 2
        self._ended += 1
        if clean:
            self._clean_in_a_row += 1
            self._clean_trials += deferred
        else:
            self._unclean += 1
            self._clean_in_a_row = 0
