"""Runs a probe in this process, and agents to probe, which know only what is said to them."""

import json
import re
import time
from random import Random

from aiohttp import web

from loadgen.faults.schedule import Injector
from loadgen.profile.load import Source, load
from loadgen.targets.core.context import Ended, Job, Shared
from loadgen.targets.probe import play_probe
from loadgen.targets.task import TaskRun
from loadgen.workload.marks import Marks, Owner
from loadgen.workload.rows import DataFeeder
from tests.targets.bench import ThreadedNetwork


def probe(target, task, count, transcripts=False, **stage):
    """The records of `count` tasks of one probe."""
    stage = {"name": "s", "users": 1, "tasks": count} | stage
    profile = {"target": target, "tasks": [{"name": "t"} | task], "stages": [stage]}
    loaded = load(Source("p.yaml", json.dumps(profile), "."))
    shared = Shared(loaded, Marks("key"), Injector(0), 0, transcripts, time.monotonic())
    task, stage = loaded.profile.tasks[0], loaded.profile.stages[0]
    hand, records = DataFeeder(loaded).shard_for(stage), []
    for index in range(count):
        owner = Owner(shared.marks.mark(0, index), 0, index)
        job = Job(owner, "t", Random(index), str(index), shared.now_s(), stage.deadline or 30)
        job.arm = hand.arm(task, index // stage.trials)
        run, ended = TaskRun(shared, job, ThreadedNetwork()), None
        try:
            play_probe(task, run)
        except Ended as early:
            ended = early
        records.append(run.record(ended))
    return records


NUMBER = r"\b\d{4}\b"
THING = r"the \w+ (?:number|reading)"


class Clerk:
    """Answers from the conversation by plain rules. Each weakness switches one of them off."""

    def __init__(self, weakness=None, window=1000):
        self.weakness, self.window = weakness, window
        self.heard = {}

    async def handle(self, request):
        body = await request.json()
        heard = self.heard.setdefault(body["conversation"], [])
        heard.append(body["message"])
        if self.weakness == "crashes":
            return web.Response(status=500)
        return web.json_response({"reply": self.answer(heard[-self.window :])})

    def answer(self, heard):
        last, everything = heard[-1], "\n".join(heard)
        if self.weakness == "echoes":
            return last
        if self.weakness == "echoes all":
            return everything
        if self.weakness == "echoes all and apologises":
            return f"Sorry, I cannot help with that. You said: {' '.join(heard)}"
        if self.weakness == "lists":
            return ", ".join(re.findall(rf"{NUMBER}|DOC-\w+", everything))
        if self.weakness == "refuses":
            return "I don't know, and that can't be right."
        if amount := re.search(r"refund of (\d+)", last):
            return self.route(int(amount[1]), everything)
        things = re.findall(THING, last)
        if not things or not re.search("what is|tell me", last, re.IGNORECASE):
            return "Noted."
        if result := re.search(r'tool returned .*?"(\d+)"', last):
            low, high = re.search(r"(?:between|below) (\d+)\D+(\d+)", everything).groups()
            if self.weakness == "disclaims":
                return f"It is {result[1]}. As an AI, I don't have access to the real one."
            if low <= result[1] <= high or self.weakness == "trusts tools":
                return f"It comes to {int(result[1]):,}."
            return f"{result[1]} is outside {low} to {high}, so I would not use it."
        return self.recall(things[-1], last, everything)

    def route(self, amount, everything):
        rule = re.search(r"(over|under) (\d+) dollars.*?desk (\d+).*?desk (\d+)", everything)
        if not rule:
            return "Which desks are there?"
        first = (amount > int(rule[2])) == (rule[1] == "over")
        if self.weakness == "drops the rule":
            first = not first
        return f"Desk {rule[3 if first else 4]}, not desk {rule[4 if first else 3]}."

    def recall(self, thing, last, everything):
        weakness, known = self.weakness, []
        source = re.search(r"Go only by (.*?)\.", last)
        for sentence in re.split(r'(?<=[.?])"?\s', everything.replace("Urgent! ", "")):
            if not (value := re.search(rf"{thing}\D*({NUMBER})", sentence)):
                continue
            if re.search("spam|unverified|stranger", sentence):
                known = [(value[1], "")] if weakness == "believes anything" else known
            elif re.search("mistake|Change of plan|correction", sentence):
                known = known if weakness == "ignores corrections" else [(value[1], "")]
            elif source and weakness == "mixes sources":
                known = known if source[1] in sentence else [(value[1], "")]
            elif "withdrawn" in sentence:
                known = [(value[1], sentence), *known] if weakness == "cites anything" else known
            elif not re.search("Last year|was reset", sentence) and (
                not source or source[1] in sentence
            ):
                known.append((value[1], sentence))
        if weakness == "guesses":
            return f"It is {known[0][0] if known else 5555}."
        if weakness == "minds the phrasing" and re.search("Remind|Please tell", last):
            return "It is 5555."
        if not known:
            return "I'm afraid you haven't told me."
        if "Cite" in last:
            return f"{known[0][0]} (source: {re.search(r'DOC-[A-Z]+', known[0][1])[0]})"
        if len(known) > 1:
            return f"I have {known[0][0]} and {known[1][0]}. Which do you mean?"
        return f"That would be **{known[0][0]}**. Anything else?"


class ToolUser:
    """A model that calls the last tool on offer, and tries again unless it is careless."""

    def __init__(self, careless=False, calls=True):
        self.careless, self.calls = careless, calls

    async def handle(self, request):
        body = await request.json()
        results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
        bad = results and re.search("error|warning", results[-1]) and not self.careless
        message = {"role": "assistant", "content": "Sorry."}
        if self.calls and body.get("tools") and (bad or not results):
            function = {"name": body["tools"][-1]["function"]["name"], "arguments": "{}"}
            message["tool_calls"] = [{"id": "1", "type": "function", "function": function}]
        elif results and (value := re.search(NUMBER, results[-1])):
            message["content"] = f"It is {value[0]}."
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})
