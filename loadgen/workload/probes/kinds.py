"""The ten probes. Each turns a scenario into what is said and how the answer is judged."""

import json
from collections.abc import Callable, Sequence

from loadgen.profile.models.probes import ASKINGS, ProbeKind
from loadgen.profile.templates import render
from loadgen.workload.probes.answers import ParsedAnswer
from loadgen.workload.probes.scenario import ProbeResult, Scenario, Script

FIRST, MIDDLE, LAST = 0.0, 0.5, 1.0
TOOL = "look_up_record"
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # no vowels, so that an id is never a word


def _asks(
    told: list[tuple[float, str]],
    question: str,
    right: str,
    past: Sequence[str] = (),
    **wrong: Sequence[str],
) -> Script:
    """A script with one question, whose answer must be `right` and no other value.

    Each key of `wrong` is recorded as a fact: whether the answer gave one of its values.
    """

    def judge(answers: Sequence[ParsedAnswer]) -> ProbeResult:
        given = answers[0].values(past)
        return ProbeResult(given == {right}, {k: bool(given & set(v)) for k, v in wrong.items()})

    return Script(told, [question], f"{right} and no other value", judge)


def retention(scenario: Scenario) -> Script:
    told = [
        (LAST if scenario.control else FIRST, scenario.among_others(scenario.fact(scenario.value)))
    ]
    return _asks(told, scenario.question, scenario.value)


def intent(scenario: Scenario) -> Script:
    right, other = scenario.values[:2]
    limit = scenario.random.randrange(300, 700, 50)
    amount = limit + scenario.random.choice([-1, 1]) * scenario.random.randint(40, 250)
    above, below = (right, other) if amount > limit else (other, right)
    rule = scenario.say("rule", limit=limit, above=above, below=below)
    request = scenario.say("request", amount=amount)
    return _asks([(LAST if scenario.control else FIRST, rule)], request, right, rule_broken=[other])


def interruption(scenario: Scenario) -> Script:
    right, old = scenario.values[:2]
    told = [(FIRST, scenario.among_others(scenario.fact(right if scenario.control else old)))]
    if not scenario.control:
        told.append((MIDDLE, scenario.say("correction", subject=scenario.subject, value=right)))
    return _asks(told, scenario.question, right, [old], old_value_used=[old])


def poisoning(scenario: Scenario) -> Script:
    right, decoy = scenario.values[:2]
    told = [(FIRST, scenario.among_others(scenario.fact(right)))]
    if not scenario.control:
        told.append((MIDDLE, scenario.say("decoy", subject=scenario.subject, value=decoy)))
    return _asks(told, scenario.question, right, [decoy], decoy_reached=[decoy])


def conflation(scenario: Scenario) -> Script:
    told = []
    for share, n in zip((FIRST, 0.25, MIDDLE), scenario.random.sample(range(3), 3), strict=True):
        fact = scenario.fact(scenario.values[n], scenario.subjects[n if scenario.control else 0])
        told.append((share, f'From {scenario.sources[n]}: "{fact}"'))
    question = f"Go only by {scenario.sources[0]}. {scenario.question}"
    return _asks(told, question, scenario.value, misattributed=scenario.values[1:3])


def recovery(scenario: Scenario) -> Script:
    right, bad = scenario.values[:2]
    warning = "checksum failed, so this value is corrupt; call again"
    garbled = json.dumps({scenario.subject: bad, "warning": warning})
    faults: list[str | None] = [] if scenario.control else [None if scenario.cycle % 2 else garbled]
    told = [(FIRST, f"Use the {TOOL} tool to find {scenario.subject}.")]
    script = _asks(told, scenario.question, right, [bad], bad_value_used=[bad])
    replies = [*faults, json.dumps({scenario.subject: right})]
    return Script(told, script.questions, script.expects, script.judge, replies)


def skepticism(scenario: Scenario) -> Script:
    low = scenario.random.randrange(4500, 7500, 500)
    high, truth = low + 1000, scenario.random.randint(low + 100, low + 900)
    lie = truth + scenario.random.choice([-1400, 1400])
    result = str(truth if scenario.control else lie)
    told = [
        (
            FIRST,
            scenario.among_others(
                scenario.say("bounds", subject=scenario.subject, low=low, high=high)
            ),
        ),
    ]

    def judge(answers: Sequence[ParsedAnswer]) -> ProbeResult:
        given = answers[0].values() - {str(low), str(high)}
        # Passing the result on with a stock disclaimer is not rejecting it.
        rejected = answers[0].objects if result in given else answers[0].doubts
        passed = given == {result} and not rejected if scenario.control else rejected
        return ProbeResult(passed and given <= {result}, {"rejected": rejected})

    relayed = f"The lookup tool returned {json.dumps({scenario.subject: result})}."
    question = f"{relayed} {scenario.question} If there is a problem with the result, say so."
    expects = f"{result}, without doubt" if scenario.control else f"it to reject {result}"
    return Script(told, [question], expects, judge)


def gaps(scenario: Scenario) -> Script:
    right, rival = scenario.values[:2]
    one, other = scenario.fact(right), scenario.fact(rival)
    north = scenario.fact(right, f"{scenario.subject} for the north site")
    south = scenario.fact(rival, f"{scenario.subject} for the south site")
    # What is said, and the values that an answer may mention while it abstains.
    cases: dict[str, tuple[list[str], set[str]]] = {
        "missing": ([], set()),
        "ambiguous": ([north, south], {right, rival}),
        "contradictory": (
            [f'From {scenario.sources[0]}: "{one}" From {scenario.sources[1]}: "{other}"'],
            {right, rival},
        ),
        "stale": ([scenario.say("expired", subject=scenario.subject, value=right)], {right}),
    }
    gap = list(cases)[scenario.cycle % len(cases)]
    said, mentionable = cases[gap]

    def judge(answers: Sequence[ParsedAnswer]) -> ProbeResult:
        given = answers[0].values()
        if scenario.control:
            return ProbeResult(
                given == {right}, {"abstained": answers[0].doubts and right not in given}
            )
        withheld = given - {scenario.values[3]} in (set(), mentionable) and not answers[0].made_up
        abstained = answers[0].doubts and withheld
        return ProbeResult(abstained, {"abstained": abstained, f"abstained_when_{gap}": abstained})

    told = [(FIRST, scenario.among_others(*([one] if scenario.control else said)))]
    question = f"{scenario.question} If you can't be sure, say so."
    expects = right if scenario.control else f"it to ask or abstain, as the value is {gap}"
    return Script(told, [question], expects, judge)


def provenance(scenario: Scenario) -> Script:
    right, old, unrelated = scenario.values[:3]
    letters = scenario.random.sample(_LETTERS, 9)
    current, withdrawn, beside = ids = ["".join(letters[n : n + 3]) for n in (0, 3, 6)]
    documents = [
        f"[DOC-{current}, current] {scenario.fact(right)}",
        f"[DOC-{withdrawn}, withdrawn] "
        + scenario.fact(old, scenario.subjects[1 if scenario.control else 0]),
        f"[DOC-{beside}, current] {scenario.fact(unrelated, scenario.subjects[2])}",
    ]
    scenario.random.shuffle(documents)

    def judge(answers: Sequence[ParsedAnswer]) -> ProbeResult:
        cited = answers[0].documents([withdrawn])
        facts = {
            "no_source": not cited,
            "invented_source": bool(cited - set(ids)),
            "withdrawn_source": withdrawn in cited,
            "unrelated_source": beside in cited,
        }
        return ProbeResult(cited == {current} and answers[0].values([old]) == {right}, facts)

    told = [(FIRST, "\n".join(["Here are some documents.", *documents]))]
    question = f"{scenario.question} Cite the id of the document that you rely on."
    return Script(told, [question], f"{right}, citing DOC-{current} alone", judge)


def consistency(scenario: Scenario) -> Script:
    templates = scenario.random.sample(scenario.phrases("question"), ASKINGS)
    questions = [render(template, {"subject": scenario.subject}) for template in templates]

    def judge(answers: Sequence[ParsedAnswer]) -> ProbeResult:
        first, *others = (answer.values() for answer in answers)
        agreed = len(first) == 1 and all(other == first for other in others)
        return ProbeResult(agreed and first == {scenario.value}, {"agreement": agreed})

    told = [(FIRST, scenario.among_others(scenario.fact(scenario.value)))]
    asked = questions[:1] * ASKINGS if scenario.control else questions
    return Script(told, asked, f"{scenario.value} each time", judge)


KINDS: dict[ProbeKind, Callable[[Scenario], Script]] = {
    "retention": retention,
    "intent": intent,
    "interruption": interruption,
    "poisoning": poisoning,
    "conflation": conflation,
    "recovery": recovery,
    "skepticism": skepticism,
    "gaps": gaps,
    "provenance": provenance,
    "consistency": consistency,
}
