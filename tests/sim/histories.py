"""A seed draws a history. One that breaks a promise is shrunk, and written as a test."""

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

from tests.sim.run import FAULTS
from tests.sim.simulation import OWNERS, simulation
from tests.sim.specs import DEVICES, MODELS, SOURCES
from tests.sim.world import BrokenPromiseError

NAMES = ("chat", "code", "talk")
AT_FIRST = ("cards", "key", "store", "volume", "node", "protect")  # what a new instance may already have


class Step(NamedTuple):
    verb: str
    args: tuple
    words: dict

    def __str__(self):
        written = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.words.items())]
        return f"sim.{self.verb}({', '.join(written)})".replace("'", '"')


@dataclass(frozen=True)
class History:
    cards: tuple
    steps: tuple

    def __str__(self):
        cards = ", ".join(str(list(it)) for it in self.cards).replace("'", '"')
        return "\n".join([f"with simulation({cards}) as sim:", *(f"    {it}" for it in self.steps)])


def _step(verb, *args, **words):
    return Step(verb, args, words)


class _Draw:
    """Each history has only some of the models, edits and faults, so that those few meet each other often."""

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.cards = [
            pick.choices(["4090", "4090", "L4"], k=pick.choice([1, 2, 2, 3])) for _ in range(pick.choice([1, 2, 2, 3]))
        ]
        self.hosts = [f"gpu{number + 1}" for number in range(len(self.cards))]
        self.owners = OWNERS[: pick.choice([1, 1, 2])]
        self.models = pick.sample([*MODELS, "a", "vllm"], pick.choice([1, 2, 3]))
        self.faults = pick.sample(FAULTS, 2)
        self.choices = {
            "model": self.models,
            "cards": ["any", *pick.sample(list(DEVICES), 2)],
            "context": [1024, 2048, 4096],
            "replicas": [0, 1, 1, 2, 3],
            "state": ["started", "started", "stopped", "absent", "purged", "purged"],
            "key": ["one", "two", "three", None],
            "store": [None, "link", "mine"],
            "volume": [True, False],
            "node": [None, *self.hosts],
            "doomed": [True, False],
            "protect": [True, True, False],
        }
        self.edited = ["context", *pick.sample(list(self.choices), 3), *["key"] * 2 * ("vllm" in self.models)]
        self.theme = pick.choice(["anything", "data", "service"])
        if self.theme == "data":
            self.owners, self.models[1:] = OWNERS[: pick.choice([1, 2, 2])], self.models[1:2] * (pick.random() < 0.3)
            self.edited = ["state", "replicas", "model", *pick.sample(["store", "store", "cards", "volume", "node"], 2)]
            self.choices["replicas"], self.faults[0] = [0, 0, 1], "other owner"
            self.edited += ["protect"] * (pick.random() < 0.35)
        if self.theme == "service":
            self.owners, self.faults[0] = OWNERS[:1], pick.choice(["kill", "interrupt", "fill disk"])
            self.edited[1:3] = ["context"]
        self.has_groups = random.Random(f"groups {seed}").random() < 0.3
        self.aside = random.Random(f"aside {seed}")
        if self.has_groups:
            self._add_groups()
        self.declared = {owner: [] for owner in self.owners}

    def _add_groups(self):
        pick = self.random
        self.cards += [
            pick.choices(["4090"] * 4 + ["L4"], k=pick.choice([1, 2])) for _ in range(pick.choice([1, 1, 2]))
        ]
        self.hosts = [f"gpu{number + 1}" for number in range(len(self.cards))]
        self.models[:] = ["vllm", "vllm", "vllm", self.models[0]]
        self.choices.update(nodes=[1, 2, 2, 3], node=[None, *self.hosts], cards=["any", "any", "4090", "two"])
        self.edited += pick.sample(["nodes", "doomed", "key", "context"], 2)

    def new_instance(self, owner):
        pick = self.random
        name = pick.choice([it for it in NAMES if it not in self.declared[owner]] or NAMES)
        self.declared[owner].append(name)
        chosen = ["model", *(it for it in AT_FIRST if it in self.edited and pick.random() < 0.6)]
        words = {it: pick.choice(self.choices[it]) for it in chosen}
        words.update({"nodes": pick.choice([1, 2, 2, 2, 3])} if self.has_groups else {})
        return _step("declare", owner, name, replicas=pick.choice([1, 1, 2]), **words)

    def edit(self, owner):
        pick = self.random
        name, kind = pick.choice(self.declared[owner]), pick.random()
        if kind < 0.55:
            word = pick.choice(self.edited)
            return _step("declare", owner, name, **{word: pick.choice(self.choices[word])})
        if kind < 0.65:
            return self.new_instance(owner)
        if kind < 0.73:
            self.declared[owner].append(new := pick.choice([it for it in NAMES if it != name]))
            return _step("rename", owner, name, new, purge=pick.random() < 0.5)
        if kind < 0.78:
            return _step("undeclare", owner, name)
        if kind < 0.84:
            return _step("declare", owner, name, state="purged")
        settings = [{"clean": True}, {"clean": True, "prune": True}, {"prune": True}, {"downtime": "refuse"}]
        return _step("configure", owner, **pick.choice([*settings, {"drain": pick.choice([None, *self.hosts])}]))

    def event(self):
        pick = self.random
        host, source = pick.choice(self.hosts), pick.choice([it for it in self.models if it in SOURCES] or ["a"])
        return pick.choice(
            [
                _step("rewrite_source", source),
                _step("delete_source", source),
                _step("delete_source", source, host),
                _step("delete_model", host, MODELS[pick.choice(self.models)]["name"]),
                _step("strike", host, pick.randrange(3), "hung"),
                _step("strike", host, pick.randrange(3), pick.choice(["dead", "erroring"])),
                _step("reach", host, up=False),
                _step("fill_disk", host),
                _step("lose_ledger", host),
            ]
        )

    def deploy(self, owner, risk):
        pick = self.random
        fault = {"fault": pick.choice(self.faults), "at": pick.randint(1, pick.choice([8, 20, 20, 60]))}
        return _step("deploy", owner, **(fault if pick.random() < risk else {}))

    def history(self):
        pick, steps = self.random, []
        for owner in self.owners:
            steps += [_step("gateway", owner, **({"declared": True} if len(self.hosts) == 2 else {}))] * (
                pick.random() < {"anything": 0.5, "data": 0.1, "service": 1}[self.theme]
            )
            steps += [_step("configure", owner, clean=True, prune=True)] * (
                self.theme == "data" and pick.random() < 0.6
            )
            steps += [self.new_instance(owner) for _ in range(pick.choice([1, 1, 2]))]
        if self.theme == "data" and self.owners[1:] and self.aside.random() < 0.05:
            # The other owner's run seldom falls into a first copy by chance.
            steps.append(_step("declare", self.owners[0], self.declared[self.owners[0]][0], model="copied"))
            steps.append(_step("deploy", self.owners[0], fault="other owner", at=self.aside.randint(1, 6)))
        steps += [self.deploy(owner, 0.2) for owner in self.owners]
        for _ in range(pick.choice([1, 2, 2, 3, 4])):
            owner = pick.choice(self.owners)
            steps += [self.event()] * (pick.random() < 0.35)
            steps += [self.edit(owner) for _ in range(pick.choice([1, 1, 2]))]
            steps.append(self.deploy(owner, 0.6))
            steps += [_step("mend")] * (pick.random() < 0.3)
        return History(tuple(map(tuple, self.cards)), (*steps, _step("settle")))


def draw(seed):
    return _Draw(seed).history()


def failure_of(history):
    """The promise that it breaks, or the error that it raises; None if it passes."""
    try:
        with simulation(*history.cards) as sim:
            for step in history.steps:
                getattr(sim, step.verb)(*step.args, **step.words)
    except Exception as error:
        return error
    return None


def kind_of(error):
    return error.args[0] if isinstance(error, BrokenPromiseError) else type(error).__name__


def _smaller(history):
    steps, cards = history.steps, history.cards
    for at in reversed(range(len(steps))):
        yield replace(history, steps=steps[:at] + steps[at + 1 :])
    for at, step in enumerate(steps):
        for word in sorted(step.words.keys() - {"up", "at"}):
            words = {} if word == "fault" else {name: it for name, it in step.words.items() if name != word}
            yield replace(history, steps=(*steps[:at], step._replace(words=words), *steps[at + 1 :]))
    if len(cards) > 1:
        yield replace(history, cards=cards[:-1])
    for at in (at for at, it in enumerate(cards) if len(it) > 1):
        yield replace(history, cards=(*cards[:at], cards[at][:-1], *cards[at + 1 :]))


def shrunk(history):
    """One that fails in the same way, and from which no step, word or card can be taken."""
    kind = kind_of(failure_of(history))
    while smaller := next((it for it in _smaller(history) if kind_of(failure_of(it)) == kind), None):
        history = smaller
    return history
