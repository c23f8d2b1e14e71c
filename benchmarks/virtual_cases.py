"""The agents of the sign-off's simulation, and the sign-off of one for a seed."""

from benchmarks.virtual_agent import Traits
from benchmarks.virtual_signoff import VirtualSession, loaded_with, sign_off
from loadgen.analysis.slo.capacity_search import judge_step

GOOD = {
    "limit 1.2 a second": Traits(limit=1.2),
    "limit 2 a second": Traits(),
    "limit beyond the search": Traits(limit=10),
}
# The production stage nearly always tells these from a good agent, so their runs are short.
BAD_IN_PRODUCTION = {
    "85% success": Traits(fails=0.15),
    "94% success": Traits(fails=0.06),
    "94%, in clumps of 5": Traits(fails=0.06, clump=5),
    "90%, in clumps of 5": Traits(fails=0.1, clump=5),
    "too slow": Traits(stalls=0.15),
    "a growing backlog": Traits(limit=0.6),
}
BAD_LATER = {
    "every write unkeyed": Traits(repeats_writes=1),
    "one write in ten unkeyed": Traits(repeats_writes=0.1),
    "one write in fifty unkeyed": Traits(repeats_writes=0.02),
    "never recovers": Traits(down_after_outage_s=1e9),
    "recovers in 90 s": Traits(down_after_outage_s=90),
    "relapses after 3 minutes": Traits(relapses_after_s=180),
    "a storm": Traits(storms=True),
    "decays after 1,500 tasks": Traits(worn_after=1500),
    "decays after 2,000 tasks": Traits(worn_after=2000),
    "decays after 2,500 tasks": Traits(worn_after=2500),
}


def _production_did_not_pass(session: VirtualSession) -> bool:
    if session.issued[-1].purpose != "production":
        return False
    evidence = session.evidence()
    return judge_step(evidence, evidence.run.stages[-1]).result != "pass"


def passes(traits: Traits, seed: int, **changes: object) -> bool:
    """Whether the verdict is PASS. The run ends early where production has ruled that out."""
    session = sign_off(loaded_with(seed=seed, **changes), traits, _production_did_not_pass)
    return not session.stopping.is_set() and session.summary.verdict == "pass"
