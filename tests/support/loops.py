"""Loops for the pipelining passes: the relay, and seeded random ones."""

import random
from itertools import count

from hlosim.compiler.hlo.printer import print_hlo
from hlosim.compiler.ir.attributes import int_lists_text
from support.p2p import simulate
from support.passes import apply
from support.values import assert_same_values
from support.xla import xla_parse

SCHEMES = ("recv-peeled", "rotated", "whole-chain")
DECOMPOSE = "collective-permute-cycle-decomposer,collective-permute-decomposer"


def line(devices):
    return int_lists_text((n, n + 1) for n in range(devices - 1))


def ring(devices):
    return int_lists_text((n, (n + 1) % devices) for n in range(devices))


def counted_loop(body, slots, trips, header="num_partitions=4", callees=""):
    """`slots` maps names to shapes. The body reads those and `i`, and defines `next_NAME`.

    A slot without a `next_NAME` keeps its value. The slots are the program's parameters.
    """
    state = "(" + ", ".join(["s32[]", *slots.values()]) + ")"
    names = list(slots)
    reads = [
        f"{n} = {slots[n]} get-tuple-element(state), index={k}" for k, n in enumerate(names, 1)
    ]
    nexts = [f"next_{n}" if f"next_{n} =" in body else n for n in names]
    given = [f"first_{n} = {slots[n]} parameter({k})" for k, n in enumerate(names)]
    newline = "\n  "
    return f"""HloModule looped, {header}
plus {{
  lhs = f32[] parameter(0)
  rhs = f32[] parameter(1)
  ROOT sum = f32[] add(lhs, rhs)
}}
{callees}
more {{
  seen = {state} parameter(0)
  count = s32[] get-tuple-element(seen), index=0
  limit = s32[] constant({trips})
  ROOT go = pred[] compare(count, limit), direction=LT
}}
turn {{
  state = {state} parameter(0)
  i = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  next_i = s32[] add(i, one)
  {newline.join(reads)}
  {body}
  ROOT carry = {state} tuple(next_i, {", ".join(nexts)})
}}
ENTRY main {{
  {newline.join(given)}
  zero = s32[] constant(0)
  init = {state} tuple(zero, {", ".join(f"first_{n}" for n in names)})
  ROOT loop = {state} while(init), condition=more, body=turn
}}
"""


def dot(name, shape, lhs, rhs):
    dims = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    return f"{name} = {shape} dot({lhs}, {rhs}), {dims}"


def relay(pairs, trips, size=4, devices=4):
    """Permute a carried value, run a dot whose result is sent next, then a second dot on that."""
    shape = f"f32[{size},{size}]"
    body = f"""arrived = {shape} collective-permute(x), channel_id=1, source_target_pairs={pairs}
  {dot("next_x", shape, "arrived", "w")}
  {dot("next_y", shape, "next_x", "y")}"""
    return counted_loop(body, dict.fromkeys("xyw", shape), trips, f"num_partitions={devices}")


def check(program, passes):
    """The module after `passes`, and their remarks.

    First, values must be kept, XLA must parse it, and it must finish on a GPU and on a TPU.
    """
    module, remarks = apply(program, passes)
    assert_same_values(program, module)
    xla_parse(print_hlo(module))
    for preset in ("h100", "tpu-v5p"):
        simulate(module, preset)
    return module, remarks


def messages(remarks, kind):
    return [str(remark) for remark in remarks if remark.kind == kind]


class RandomProgram:
    """Nested loops and calls with permutes and collectives, on integers so that sums are exact."""

    SHAPE = "s32[4]"

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.ids = count()
        self.uses_replicas = self.random.random() < 0.3
        self.blocks = [
            "plus {\na = s32[] parameter(0)\nb = s32[] parameter(1)\nROOT c = s32[] add(a, b)\n}"
        ]
        lines = [f"p{n} = {self.SHAPE} parameter({n})" for n in range(3)]
        values = ["p0", "p1", "p2"]
        for _ in range(self.random.randint(1, 2)):
            self.step(lines, values, depth=2)
            values += self.loop(lines, values, depth=1)
        self.step(lines, values, depth=2)
        lines.append(
            f"ROOT out = ({', '.join([self.SHAPE] * len(values))}) tuple({', '.join(values)})"
        )
        header = "replica_count=4" if self.uses_replicas else "num_partitions=4"
        entry = "ENTRY main {\n" + "\n".join(lines) + "\n}"
        self.text = "\n".join([f"HloModule random, {header}", *self.blocks, entry])

    def emit(self, lines, text, shape=SHAPE):
        name = f"v{next(self.ids)}"
        lines.append(f"{name} = {shape} {text}")
        return name

    def pairs(self):
        if self.random.random() < 0.6:
            return self.random.choice([line(4), ring(4), "{{1,0},{2,1},{3,2},{0,3}}"])
        pairs = list(enumerate(self.random.sample(range(4), 4)))
        return int_lists_text(self.random.sample(pairs, self.random.randint(1, 4)))

    def step(self, lines, values, depth):
        a, b = self.random.choice(values), self.random.choice(values[-3:])
        kind = self.random.choice(
            ["add", "subtract", "copy", "permute", "permute", "sum", "gather", "call", "loop"]
        )
        channel = "" if self.uses_replicas else ", channel_id=1"
        groups = self.random.choice(["{{0,1,2,3}}", "{{0,2},{1,3}}"])
        among = f"{channel}, replica_groups={groups}" + ", use_global_device_ids=true" * bool(
            channel
        )
        if kind == "permute":
            text = f"collective-permute({a}){channel}, source_target_pairs={self.pairs()}"
        elif kind == "sum":
            text = f"all-reduce({a}){among}, to_apply=plus"
        elif kind == "gather":
            size = 16 if groups.count("{") == 2 else 8
            whole = self.emit(lines, f"all-gather({a}){among}, dimensions={{0}}", f"s32[{size}]")
            text = f"slice({whole}), slice={{[2:6]}}"
        elif kind == "call" and depth < 3:
            text = f"call({a}, {b}), to_apply={self.callee(depth + 1)}"
        elif kind == "loop" and depth < 2:
            values += self.loop(lines, values, depth + 1)
            return
        else:
            text = (
                f"copy({a})"
                if kind == "copy"
                else f"{self.random.choice(['add', 'subtract'])}({a}, {b})"
            )
        values.append(self.emit(lines, text))

    def block(self, lines, root):
        name = f"f{next(self.ids)}"
        self.blocks.append(f"{name} {{\n" + "\n".join([*lines, f"ROOT r{name} = {root}"]) + "\n}")
        return name

    def callee(self, depth):
        lines = []
        values = [self.emit(lines, f"parameter({n})") for n in range(2)]
        for _ in range(2):
            self.step(lines, values, depth)
        return self.block(lines, f"{self.SHAPE} add({values[-1]}, {values[-2]})")

    def loop(self, lines, values, depth):
        """Of a counter, two carried values, an invariant and an accumulator."""
        state = f"(s32[], {', '.join([self.SHAPE] * 4)})"
        start, step = self.random.randint(-2, 2), self.random.choice([1, 1, 2, -1])
        bound = start + step * self.random.choice([0, 1, 2, 2, 3, 3, 4])

        def unpack(into, source):
            shapes = ["s32[]", *[self.SHAPE] * 4]
            return [
                self.emit(into, f"get-tuple-element({source}), index={n}", shape)
                for n, shape in enumerate(shapes)
            ]

        test = []
        counter = unpack(test, self.emit(test, "parameter(0)", state))[0]
        limit = self.emit(test, f"constant({bound})", "s32[]")
        direction = self.random.choice(["LT" if step > 0 else "GT", "NE"])
        condition = self.block(test, f"pred[] compare({counter}, {limit}), direction={direction}")

        work = []
        counter, *inner, total = unpack(work, self.emit(work, "parameter(0)", state))
        fixed = inner[2]
        inner.append(self.emit(work, f"broadcast({counter}), dimensions={{}}"))
        for _ in range(self.random.randint(2, 7)):
            self.step(work, inner, depth)
        stride = self.emit(work, f"constant({step})", "s32[]")
        outputs = [
            self.emit(work, f"add({counter}, {stride})", "s32[]"),
            inner[-1],
            self.random.choice(inner),
            fixed,
            self.emit(work, f"add({total}, {self.random.choice(inner[4:])})"),
        ]
        body = self.block(work, f"{state} tuple({', '.join(outputs)})")

        first = [self.emit(lines, f"constant({start})", "s32[]"), *self.random.choices(values, k=4)]
        init = self.emit(lines, f"tuple({', '.join(first)})", state)
        loop = self.emit(lines, f"while({init}), condition={condition}, body={body}", state)
        return unpack(lines, loop)[1:]
