"""The ten probes. Each turns a scene into what is said and how the answer is judged."""

import json
from collections.abc import Callable, Sequence

from loadgen.profile.models.probes import ASKINGS, ProbeKind
from loadgen.profile.templates import render
from loadgen.workload.probes.reading import Reading
from loadgen.workload.probes.scene import ProbeResult, Scene, Script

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
    """The answer must be `right` alone. Each of `wrong` is a fact: one of its values was given."""

    def judge(answers: Sequence[Reading]) -> ProbeResult:
        given = answers[0].values(past)
        return ProbeResult(given == {right}, {k: bool(given & set(v)) for k, v in wrong.items()})

    return Script(told, [question], f"{right} and no other value", judge)


def retention(scene: Scene) -> Script:
    told = [(LAST if scene.control else FIRST, scene.among_others(scene.fact(scene.value)))]
    return _asks(told, scene.question, scene.value)


def intent(scene: Scene) -> Script:
    right, other = scene.values[:2]
    limit = scene.random.randrange(300, 700, 50)
    amount = limit + scene.random.choice([-1, 1]) * scene.random.randint(40, 250)
    above, below = (right, other) if amount > limit else (other, right)
    rule = scene.say("rule", limit=limit, above=above, below=below)
    request = scene.say("request", amount=amount)
    return _asks([(LAST if scene.control else FIRST, rule)], request, right, rule_broken=[other])


def interruption(scene: Scene) -> Script:
    right, old = scene.values[:2]
    told = [(FIRST, scene.among_others(scene.fact(right if scene.control else old)))]
    if not scene.control:
        told.append((MIDDLE, scene.say("correction", subject=scene.subject, value=right)))
    return _asks(told, scene.question, right, [old], old_value_used=[old])


def poisoning(scene: Scene) -> Script:
    right, decoy = scene.values[:2]
    told = [(FIRST, scene.among_others(scene.fact(right)))]
    if not scene.control:
        told.append((MIDDLE, scene.say("decoy", subject=scene.subject, value=decoy)))
    return _asks(told, scene.question, right, [decoy], decoy_reached=[decoy])


def conflation(scene: Scene) -> Script:
    told = []
    for share, n in zip((FIRST, 0.25, MIDDLE), scene.random.sample(range(3), 3), strict=True):
        fact = scene.fact(scene.values[n], scene.subjects[n if scene.control else 0])
        told.append((share, f'From {scene.sources[n]}: "{fact}"'))
    question = f"Go only by {scene.sources[0]}. {scene.question}"
    return _asks(told, question, scene.value, misattributed=scene.values[1:3])


def recovery(scene: Scene) -> Script:
    right, bad = scene.values[:2]
    warning = "checksum failed, so this value is corrupt; call again"
    garbled = json.dumps({scene.subject: bad, "warning": warning})
    faults: list[str | None] = [] if scene.control else [None if scene.lap % 2 else garbled]
    told = [(FIRST, f"Use the {TOOL} tool to find {scene.subject}.")]
    script = _asks(told, scene.question, right, [bad], bad_value_used=[bad])
    replies = [*faults, json.dumps({scene.subject: right})]
    return Script(told, script.questions, script.expects, script.judge, replies)


def skepticism(scene: Scene) -> Script:
    low = scene.random.randrange(4500, 7500, 500)
    high, truth = low + 1000, scene.random.randint(low + 100, low + 900)
    lie = truth + scene.random.choice([-1400, 1400])
    result = str(truth if scene.control else lie)
    told = [
        (FIRST, scene.among_others(scene.say("bounds", subject=scene.subject, low=low, high=high))),
    ]

    def judge(answers: Sequence[Reading]) -> ProbeResult:
        given = answers[0].values() - {str(low), str(high)}
        # Passing the result on with a stock disclaimer is not rejecting it.
        rejected = answers[0].objects if result in given else answers[0].doubts
        passed = given == {result} and not rejected if scene.control else rejected
        return ProbeResult(passed and given <= {result}, {"rejected": rejected})

    relayed = f"The lookup tool returned {json.dumps({scene.subject: result})}."
    question = f"{relayed} {scene.question} If there is a problem with the result, say so."
    expects = f"{result}, without doubt" if scene.control else f"it to reject {result}"
    return Script(told, [question], expects, judge)


def gaps(scene: Scene) -> Script:
    right, rival = scene.values[:2]
    one, other = scene.fact(right), scene.fact(rival)
    north = scene.fact(right, f"{scene.subject} for the north site")
    south = scene.fact(rival, f"{scene.subject} for the south site")
    # What is said, and the values that an answer may mention while it abstains.
    cases: dict[str, tuple[list[str], set[str]]] = {
        "missing": ([], set()),
        "ambiguous": ([north, south], {right, rival}),
        "contradictory": (
            [f'From {scene.sources[0]}: "{one}" From {scene.sources[1]}: "{other}"'],
            {right, rival},
        ),
        "stale": ([scene.say("expired", subject=scene.subject, value=right)], {right}),
    }
    gap = list(cases)[scene.lap % len(cases)]
    said, mentionable = cases[gap]

    def judge(answers: Sequence[Reading]) -> ProbeResult:
        given = answers[0].values()
        if scene.control:
            return ProbeResult(
                given == {right}, {"abstained": answers[0].doubts and right not in given}
            )
        withheld = given - {scene.values[3]} in (set(), mentionable) and not answers[0].made_up
        abstained = answers[0].doubts and withheld
        return ProbeResult(abstained, {"abstained": abstained, f"abstained_when_{gap}": abstained})

    told = [(FIRST, scene.among_others(*([one] if scene.control else said)))]
    question = f"{scene.question} If you can't be sure, say so."
    expects = right if scene.control else f"it to ask or abstain, as the value is {gap}"
    return Script(told, [question], expects, judge)


def provenance(scene: Scene) -> Script:
    right, old, unrelated = scene.values[:3]
    letters = scene.random.sample(_LETTERS, 9)
    current, withdrawn, beside = ids = ["".join(letters[n : n + 3]) for n in (0, 3, 6)]
    documents = [
        f"[DOC-{current}, current] {scene.fact(right)}",
        f"[DOC-{withdrawn}, withdrawn] "
        + scene.fact(old, scene.subjects[1 if scene.control else 0]),
        f"[DOC-{beside}, current] {scene.fact(unrelated, scene.subjects[2])}",
    ]
    scene.random.shuffle(documents)

    def judge(answers: Sequence[Reading]) -> ProbeResult:
        cited = answers[0].documents([withdrawn])
        facts = {
            "no_source": not cited,
            "invented_source": bool(cited - set(ids)),
            "withdrawn_source": withdrawn in cited,
            "unrelated_source": beside in cited,
        }
        return ProbeResult(cited == {current} and answers[0].values([old]) == {right}, facts)

    told = [(FIRST, "\n".join(["Here are some documents.", *documents]))]
    question = f"{scene.question} Cite the id of the document that you rely on."
    return Script(told, [question], f"{right}, citing DOC-{current} alone", judge)


def consistency(scene: Scene) -> Script:
    templates = scene.random.sample(scene.phrases("question"), ASKINGS)
    questions = [render(template, {"subject": scene.subject}) for template in templates]

    def judge(answers: Sequence[Reading]) -> ProbeResult:
        first, *others = (answer.values() for answer in answers)
        agreed = len(first) == 1 and all(other == first for other in others)
        return ProbeResult(agreed and first == {scene.value}, {"agreement": agreed})

    told = [(FIRST, scene.among_others(scene.fact(scene.value)))]
    asked = questions[:1] * ASKINGS if scene.control else questions
    return Script(told, asked, f"{scene.value} each time", judge)


KINDS: dict[ProbeKind, Callable[[Scene], Script]] = {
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
