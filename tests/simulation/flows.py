"""Random flows. Each node is a `Shape`, which is what the checks know of it, and a piece of a flow document."""

from itertools import pairwise
from random import Random

from callsheet.flow.define import define
from callsheet.flow.faults import FlowError
from tests.simulation.shapes import KEYED, LARGE, TEAMS, UNSAFE, WORK, Level, Shape
from tests.simulation.steps import STEPS
from tests.simulation.traced import trace

EVENTS = ("ping", "pong")
TIMEOUT = 30
SIGNERS = ("ann", "bo", "cy", "di")
KEYS = (12, 2, 12, 2, {"a": 1, "b": 2}, {"b": 2, "a": 1})
AMOUNTS = {"small": 10, "large": 100}
SHARED = {name: f"${{{amount} if input else 0}}" for name, amount in AMOUNTS.items()}  # data, and not constants
LEAVES = ("safe", "safe", "pure", "reader", "declared", "unsafe", "unsafe", "unsafe", "checked", "checked", *KEYED)
LEAVES += ("agent", "http", "put", "set", "sleep", "wait", "approval", "approval")
NESTING = ("block", "block", "block", "map", "map", "branch", "loop", "race", "flow", "tools", *TEAMS)
LEANINGS = ((), (), ("checked",) * 20, ("approval",) * 8, ("approval",) * 8, KEYED * 8, ("declared", "reader") * 8)


def random_flow(random):
    """The checker refuses a few, such as those with a write that could run beside the approval of its inputs."""
    for _ in range(10):
        try:
            return RandomFlow(random)
        except FlowError as error:
            refusal = error
    raise refusal


def leaning_of(seed):
    """The kinds of node of which a seed's flow is likely to be full."""
    return _draw_tastes(Random(seed))[1]


def _draw_tastes(random):
    """Each flow draws its own, so that some are all compensations and some have none."""
    policies = ("fallback", "skip", "human", "review", "compensate")
    return {policy: random.choice((0, 0.15, 0.4)) for policy in policies}, random.choice(LEANINGS)


class RandomFlow:
    def __init__(self, random):
        self.random = random
        self.shapes = {}
        self.sub_flows = {}
        self.rates, leaning = _draw_tastes(random)
        self.leaves, self.nesting = LEAVES + leaning, NESTING
        self.is_traced = random.random() < 0.15
        if self.is_traced:
            self.leaves, self.nesting = [k for k in self.leaves if k in (*STEPS, "set", "approval")], ["block"]
        self.root = self._shape("flow", [])
        body = self._block(self.root, ["input"], random.choice((1, 2, 2, 3)), False)
        self.document = {"flow": "main", "shared": SHARED, **body}
        self.routes = {}  # by approval: each action and its target
        if self.is_traced:
            self.definition = trace(self.root, self.document)
        else:
            self.definition = self._define(self.document)
            self._add_routes(self.document)

    def _define(self, document):
        return define(document, steps=STEPS, flows=self.sub_flows)

    def _add_routes(self, node, outer=()):
        """Tries a send-back and a jump for each approval, and keeps those that the checker allows."""
        nodes = node.get("nodes", {})
        for tag, child in nodes.items():
            names = list(nodes)
            earlier, later = names[: names.index(tag)], names[names.index(tag) + 1 :]
            if "approval" in child:
                for action, targets, rate in (("send_back", [*outer, *earlier], 0.8), ("jump", later[-1:], 0.3)):
                    if targets and self.random.random() < rate:
                        self._try_route(tag, nodes, action, self.random.choice(targets), later)
            self._add_routes(child, (*outer, *earlier))
        if "do" in node:
            self._add_routes(node["do"], outer)

    def _try_route(self, tag, nodes, action, target, later):
        links = {tag: [target]} if action == "send_back" else {b: [a] for a, b in pairwise([tag, *later])}
        before = {name: nodes[name].get("after", []) for name in links}
        nodes[tag]["approval"][f"{action}_to"] = [target]
        for name, after in links.items():
            nodes[name]["after"] = list(dict.fromkeys(before[name] + after))
        try:
            self.definition = self._define(self.document)
        except FlowError:
            del nodes[tag]["approval"][f"{action}_to"]
            for name, after in before.items():
                nodes[name]["after"] = after
            return
        self.routes.setdefault(tag, []).append((action, target))
        for name in links:
            self.shapes[name].after = nodes[name]["after"]
        for name in later[:-1] if action == "jump" else ():
            self.shapes[name].jumped_by.append(tag)

    def _shape(self, kind, scope):
        random, shape = self.random, Shape(kind, f"n{len(self.shapes)}")
        if kind in (*WORK, *TEAMS, "set", "flow") or (kind == "approval" and random.random() < 0.3):
            names = random.sample(scope, min(len(scope), random.randint(1, 2)))
            decisions = [name for name in scope if self._is_approval(name) and name not in names]
            names += decisions[-1:] * (random.random() < 0.5)
            shape.reads = [self._part(name, whole=0.2) for name in names]
        if kind in KEYED:
            shape.key = random.choice(KEYS)
        self.shapes[shape.tag] = shape
        return shape

    def _is_approval(self, name):
        return name in self.shapes and self.shapes[name].kind == "approval"

    def _part(self, name, whole):
        return f"{name}.value" if self._is_approval(name) and self.random.random() >= whole else name

    def _node(self, scope, depth, racing, *, but=()):
        random = self.random
        kinds = self.nesting if depth > 0 and len(self.shapes) < 14 and random.random() < 0.5 else self.leaves
        kind = random.choice([kind for kind in kinds if not (racing and kind in UNSAFE) and kind not in but])
        shape = self._shape(kind, scope)
        if kind in WORK:
            node = self._work(shape)
        elif kinds is self.leaves:
            node = self._leaf(shape)
        else:
            node = getattr(self, "_team" if kind in TEAMS else f"_{kind}")(shape, scope, depth - 1, racing)
        if kind != "approval":
            self._add_policies(shape, node, scope, depth, racing)
        return shape, node

    def _add_policies(self, shape, node, scope, depth, racing):
        random = self.random
        chosen = {policy for policy, rate in self.rates.items() if random.random() < rate}
        if random.random() < 0.05:
            shape.skipped, node["when"] = True, "${1 > 2}"
        if "fallback" in chosen and shape.kind not in ("set", "sleep") and len(self.shapes) < 20:
            but = ("approval", "set") if self.is_traced else ()
            fallback = self._node(scope, 0 if self.is_traced else depth - 1, racing, but=but)
            shape.children["/fallback"], node["fallback"] = fallback
        if chosen & {"skip", "human"}:
            shape.optional, shape.asks_person = "skip" in chosen, "skip" not in chosen
            node["on_failure"] = "skip" if shape.optional else "human"
        if "review" in chosen and random.random() < 0.5:
            node["review_if"] = "${2 > 1}"
            shape.children["/review"] = Shape("review", "")
        if "compensate" in chosen or (shape.is_write and random.random() < self.rates["compensate"]):
            kinds = ["safe", "declared"] + ["unsafe", "unsafe", "checked", "checked", "keyed"] * (not racing)
            undo = shape.children["/compensate"] = self._shape(random.choice(kinds), ["result"])
            if undo.key and (undo.kind, undo.key) == (shape.kind, shape.key):
                undo.key = "undo"  # or one key would name both an effect and its undoing
            node["compensate"] = self._work(undo)

    def _work(self, shape):
        given = {"tag": shape.tag, "args": _expressions(shape.reads)} | ({"key": shape.key} if shape.key else {})
        common = {"timeout": TIMEOUT, "retry": self.random.randint(0, 2)}
        if shape.kind == "agent":
            return {"agent": {"instructions": "Answer."}, "with": given, "returns": "Any", **common}
        if shape.kind in ("http", "put"):
            how = {"method": "POST"} if shape.kind == "http" else {"method": "PUT", "idempotent": True}
            return {"http": {"resource": "api", "path": "/", "json": given, **how}, **common}
        return {"call": shape.kind, "with": given, **common}

    def _leaf(self, shape):
        random = self.random
        timeout = {"timeout": 100} if random.random() < 0.3 else {}
        if shape.kind == "set":
            return {"set": _expressions(shape.reads)}
        if shape.kind == "sleep":
            return {"sleep": random.choice((1, 20, "2d"))}
        if shape.kind == "wait":
            return {"wait": random.choice(EVENTS), **timeout}
        name = random.choice(("small", "small", "large"))
        shape.amount, is_computed = AMOUNTS[name], random.random() < 0.25
        amount = f"${{shared.{name}{' + 0' * is_computed}}}"  # a level's condition cannot follow an edit of a sum
        due = "edited" if is_computed else "large"
        levels = self._levels(shape, None if self.is_traced else (due, f"${{shared.{name} > {LARGE}}}"))
        show = {"amount": shape.amount if self.is_traced else amount, "about": _expressions(shape.reads)}
        return {"approval": {"show": show, **levels, **timeout}}

    def _levels(self, shape, condition=None):
        random, written = self.random, []
        if random.random() < 0.4:
            return {}
        shape.levels = []
        for index in range(random.randint(1, 3)):
            level = Level(random.sample(SIGNERS, 2), random.choice((1, 1, 2)))
            written.append({"approvers": level.approvers, "need": level.need})
            if index and condition and random.random() < 0.6:
                level.due, written[-1]["when"] = condition
            shape.levels.append(level)
        return {"levels": written}

    def _block(self, shape, scope, depth, racing):
        random, nodes = self.random, {}
        for _ in range(random.randint(2, 4 if shape is self.root else 3)):
            child, node = self._node([*scope[-2:], *nodes], depth, racing)
            if nodes and random.random() < (0.1 if self.is_traced else 0.3):
                child.after = node["after"] = [random.choice(list(nodes))]
            decisions = [name for name in nodes if "on_reject" in nodes[name].get("approval", ())]
            if decisions and child.kind in WORK and not child.skipped and random.random() < 0.3:
                name, wanted = child.only_if = random.choice(decisions), random.random() < 0.6
                node["when"] = f"${{{'' if wanted else 'not '}{name}.approved}}"
            if child.kind == "approval" and random.random() < 0.4:
                node["approval"]["on_reject"] = "continue"
                shape.gives.append(child.tag)
            elif not self.is_traced or random.random() < 0.4:  # what a traced flow returns has no order by line
                shape.gives.append(self._part(child.tag, whole=0))
            shape.children[child.tag], nodes[child.tag] = child, node
        asks = any(inner.kind == "approval" for inner in shape.subtree())
        if asks and not self.is_traced and random.random() < 0.7:  # the checker refuses most that nothing waits for
            child.after = node["after"] = list(nodes)[:-1]
        return {"nodes": nodes, "output": _expressions(shape.gives)}

    def _flow(self, shape, scope, depth, racing):
        document = {"flow": f"sub_{shape.tag}", "shared": SHARED, **self._block(shape, ["input"], depth, racing)}
        self.sub_flows[document["flow"]] = self._define(document)
        return {"flow": document["flow"], "with": {"args": _expressions(shape.reads)}}

    def _map(self, shape, scope, depth, racing):
        shape.size = self.random.randint(0, 4)
        shape.children["do"], body = self._node([*scope, "item"], depth, racing)
        node = {"map": [f"i{i}" for i in range(shape.size)], "do": body, "concurrency": self.random.choice((1, 2, 32))}
        if self.random.random() < 0.3:
            node["min_success"] = shape.min_success = 0.5
            shape.children["do"].optional |= "on_failure" not in body
        return node

    def _loop(self, shape, scope, depth, racing):
        shape.size = self.random.randint(1, 4)
        shape.children["do"], body = self._node([*scope, "previous"], depth, racing)
        until = {"max": 5, "until": f"${{index == {shape.size - 1}}}"}
        return {"loop": self.random.choice(({"max": shape.size}, until)), "do": body}

    def _branch(self, shape, scope, depth, racing):
        shape.size, cases = self.random.randint(0, 2), []
        for index in range(2):
            shape.children[index], body = self._node(scope, depth, racing)
            cases.append({"when": f"${{{index} >= {shape.size}}}", "do": body})
        return {"branch": cases}

    def _race(self, shape, scope, depth, racing):
        entrants = []
        for index in range(self.random.randint(2, 3)):
            shape.children[index], entrant = self._node(scope, depth, True)
            entrants.append(entrant)
        return {"race": entrants}

    def _team(self, shape, scope, depth, racing):
        """Its model asks for the same members again, as one does when it is told that a call failed."""
        random, members = self.random, {}
        for _ in range(random.randint(1, 2)):
            member, node = self._node(scope, depth, racing, but=("approval", *TEAMS))
            member.optional |= shape.kind != "supervisor" and "on_failure" not in node
            members[member.tag], shape.children[member.tag] = node, member
            if "call" in node:
                member.reads = ["asked"]
                del node["with"]["args"]
                if random.random() < 0.4:
                    asking = Shape("approval", "", skipped=random.random() < 0.1)
                    node["approval"] = {"when": "${1 > 2}" if asking.skipped else "${2 > 1}", **self._levels(asking)}
                    gate = Shape("gate", "", children={"approval": asking, "call": member}, gives=["call"])
                    member.after, gate.skipped, shape.children[member.tag] = ["approval"], member.skipped, gate
        most = 1 if shape.kind == "planner" else 2
        shape.script = [random.choices(list(members), k=random.randint(1, most)) for _ in range(random.randint(1, 2))]
        shape.children["do"] = Shape("turn", "")
        kind, roster = {"tools": ("agent", "tools"), "supervisor": ("supervisor", "team")}.get(
            shape.kind, ("planner", "tools")
        )
        options = {"instructions": "Decide.", roster: members}
        given = {"args": _expressions(shape.reads)}
        return {kind: options, "with": given, "returns": "Any", "timeout": TIMEOUT, "retry": random.randint(0, 2)}


def _expressions(names):
    return [f"${{{name}}}" for name in names]
