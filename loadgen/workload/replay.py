"""What a task sees of its row of a trace, as `trace` in its templates."""

from functools import cached_property, lru_cache
from random import Random

from loadgen.profile.files.traces import Trace
from loadgen.workload.variables import filler


@lru_cache(maxsize=4096)
def _block(seed: str, tokens: int) -> str:
    return filler(tokens, Random(seed))


class TraceRow:
    def __init__(self, trace: Trace, place: int, run: str, task_id: str) -> None:
        """Takes the trace's row at `place`, starting again from the top after the last.

        `run` differs from run to run, so that none finds the last one's prompts in a cache.
        """
        place %= len(trace.offsets_s)
        self.input_tokens = trace.input_tokens[place] if trace.input_tokens else 0
        self.output_tokens = trace.output_tokens[place] if trace.output_tokens else 0
        self._ids = trace.blocks[place] if trace.blocks else []
        self._block_tokens = trace.block_tokens
        self._run = run
        self._task_id = task_id

    @cached_property
    def prompt(self) -> str:
        """Filler text with a word for each input token.

        Blocks with the same id have the same text; the rest is the task's own.
        """
        blocks = [_block(f"{self._run}/{each}", self._block_tokens) for each in self._ids]
        spare = len(blocks) * self._block_tokens - self.input_tokens
        if spare < 0:
            blocks.append(filler(-spare, Random(self._task_id)))
        elif spare:
            blocks[-1] = " ".join(blocks[-1].split()[:-spare])
        return " ".join(filter(None, blocks))
