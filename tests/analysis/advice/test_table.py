"""The order of advice, and that none is given twice."""

from loadgen.analysis.advice import table
from loadgen.analysis.advice.model import Advice, AdviceEvidence, Weight
from tests.report.folders import analysed, steady


def test_the_weightiest_comes_first_and_a_topic_comes_once(monkeypatch):
    given = [
        Advice("habit", Weight.HABIT, "a"),
        Advice("habit", Weight.HABIT, "a"),
        Advice("few", Weight.FAILURES, "b", share=0.1),
        Advice("vague", Weight.FAILURES, "b", share=0.9, topic="latency"),
        Advice("many", Weight.FAILURES, "b", share=0.5),
        Advice("exact", Weight.SLOWNESS, "c", topic="latency"),
        Advice("harm", Weight.HARM, "d", task="T1"),
    ]
    monkeypatch.setattr(table, "RULES", [lambda evidence, summary: given])
    _, summary = analysed(steady(10))
    assert summary.advice == ["harm", "exact", "many", "few", "habit"]
    assert summary.advice_evidence[:2] == [AdviceEvidence("d", "T1"), AdviceEvidence("c")]
