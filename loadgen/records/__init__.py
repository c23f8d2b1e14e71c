"""The records of a run and the folder that holds them. Every report is a function of these.

Times named `_s` are seconds from the start of the first stage. Fields are only ever added, each
with a default, so that a folder written by any release opens in every later one.
"""

from loadgen.records.folder import FORMAT, Claim, DataFile, RunFolder, RunInfo
from loadgen.records.jsonl import Tail, append, encode_lines
from loadgen.records.models import (
    CallRecord,
    CheckRecord,
    Event,
    ExpectedCall,
    Finished,
    GuardAction,
    Health,
    Leftover,
    LooseEnd,
    Note,
    Outcome,
    ProbeRecord,
    Problem,
    Purpose,
    Record,
    ReplayResult,
    Role,
    Simulated,
    StageEnded,
    StageStarted,
    StoppedEarly,
    TaskRecord,
    TurnRecord,
    Uncounted,
)

__all__ = [
    "FORMAT",
    "CallRecord",
    "CheckRecord",
    "Claim",
    "DataFile",
    "Event",
    "ExpectedCall",
    "Finished",
    "GuardAction",
    "Health",
    "Leftover",
    "LooseEnd",
    "Note",
    "Outcome",
    "ProbeRecord",
    "Problem",
    "Purpose",
    "Record",
    "ReplayResult",
    "Role",
    "RunFolder",
    "RunInfo",
    "Simulated",
    "StageEnded",
    "StageStarted",
    "StoppedEarly",
    "Tail",
    "TaskRecord",
    "TurnRecord",
    "Uncounted",
    "append",
    "encode_lines",
]
