import pytest

from support.collectives import (
    EVERYONE,
    PAIRS,
    Writer,
    changed,
    on_four,
    opcodes,
    outline,
    reasons,
    rewrite,
)
from support.passes import apply

PASS = "while-loop-all-reduce-code-motion"
STATE = "(s32[], f32[4], f32[4])"
SUM = f"sum = f32[4] all-reduce(g), {EVERYONE}, to_apply=add\n"


def loop(update, limit="constant(3)"):
    """`update` makes `new` from `old`, the gradient `g`, the input `x` and the counter `i`."""
    return on_four(
        f"""
        first = f32[4] parameter(0)
        input = f32[4] parameter(1)
        zero = s32[] constant(0)
        start = {STATE} tuple(zero, first, input)
        loop = {STATE} while(start), condition=test, body=step
        ROOT total = f32[4] get-tuple-element(loop), index=1""",
        f"""test {{
          t = {STATE} parameter(0)
          n = s32[] get-tuple-element(t), index=0
          bound = u32[] {limit}
          limit = s32[] convert(bound)
          ROOT more = pred[] compare(n, limit), direction=LT
        }}
        step {{
          s = {STATE} parameter(0)
          i = s32[] get-tuple-element(s), index=0
          old = f32[4] get-tuple-element(s), index=1
          x = f32[4] get-tuple-element(s), index=2
          g = f32[4] sine(x)
          {update}
          one = s32[] constant(1)
          next = s32[] add(i, one)
          ROOT out = {STATE} tuple(next, new, g)
        }}""",
    )


def reductions_by_computation(module):
    counts = (
        (c.name, sum(i.opcode == "all-reduce" for i in c.instructions))
        for c in module.computations()
    )
    return {name: count for name, count in counts if count}


def test_gradient_accumulation():
    after, _ = rewrite(loop(SUM + "new = f32[4] add(old, sum)"), PASS)
    assert reductions_by_computation(after) == {"main": 1}
    assert outline(after.entry) == [
        "f32[4] parameter",
        "f32[4] parameter",
        "f32[4] broadcast",
        "f32[4] get-tuple-element",
        "f32[4] all-reduce",
        "f32[4] add",
    ]


@pytest.mark.parametrize(
    "update",
    [
        "new = f32[4] add(sum, sum)",
        "new = f32[4] subtract(sum, old)",
        "new = f32[4] multiply(old, sum)",
        "twice = f32[4] add(old, old)\n new = f32[4] add(twice, sum)",
        "square = f32[4] multiply(sum, sum)\n new = f32[4] add(old, square)",
        "mine = f32[4] add(sum, x)\n new = f32[4] add(old, mine)",
        "flipped = f32[4] reverse(old), dimensions={0}\n new = f32[4] add(flipped, sum)",
        "whole = s32[4] convert(sum)\n back = f32[4] convert(whole)\n new = f32[4] add(old, back)",
    ],
)
def test_what_is_no_plain_sum_stays(update):
    _, remarks = rewrite(loop(SUM + update), PASS)
    assert not changed(remarks)
    assert "does not just feed a sum" in reasons(remarks)["sum"]


def test_the_trip_count_must_agree():
    _, remarks = apply(loop(SUM + "new = f32[4] add(old, sum)", "partition-id()"), PASS)
    assert "same number of trips" in reasons(remarks)["sum"]


def test_a_sum_over_two_axes_moves_whole():
    crossed = "channel_id=3, replica_groups={{0,2},{1,3}}, use_global_device_ids=true"
    update = f"""rows = f32[4] all-reduce(g), {PAIRS}, to_apply=add
        sum = f32[4] all-reduce(rows), {crossed}, to_apply=add
        new = f32[4] add(old, sum)"""
    assert reductions_by_computation(rewrite(loop(update), PASS)[0]) == {"main": 2}


def test_part_of_a_variadic_all_reduce_moves():
    update = f"""both = (f32[4], f32[4]) all-reduce(x, g), {EVERYONE}, to_apply=add
        scale = f32[4] get-tuple-element(both), index=0
        sum = f32[4] get-tuple-element(both), index=1
        scaled = f32[4] multiply(sum, scale)
        new = f32[4] add(old, scaled)"""
    after, _ = rewrite(loop(update), PASS)
    assert reductions_by_computation(after) == {"main": 1, "step": 1}


def test_it_leaves_nested_loops():
    writer = Writer(5)
    peers, values = writer.peers(), [writer.parameter([4]), writer.parameter([4])]

    def inner(_, state):
        return [writer.op("add", [state[0], writer.all_reduce(state[1], peers)]), state[1]]

    def outer(_, state):
        return writer.loop(writer.constant(2), state, inner)

    after, _ = rewrite(writer.text(writer.loop(writer.constant(3), values, outer)), PASS)
    assert reductions_by_computation(after) == {"main": 1}


@pytest.mark.parametrize("miss", [None, "stack seen", "stack not empty", "offset differs"])
def test_it_leaves_a_scan_over_layers(miss):
    writer = Writer(6)
    peers, values = writer.peers(), [writer.parameter([6]), writer.parameter([2])]

    def layer(counter, state):
        stack, source = state
        place = writer.device_id() if miss == "offset differs" else counter
        operands = [stack, writer.all_reduce(source, peers), writer.op("add", [place, place])]
        return [writer.op("dynamic-update-slice", operands), writer.op("add", [source, source])]

    def microbatch(_, state):
        empty = writer.spread(writer.constant(int(miss == "stack not empty")), [6])
        stack, source = writer.loop(writer.constant(2), [empty, state[1]], layer)
        if miss == "stack seen":
            source = writer.op("slice", [stack], "slice={[0:2]}", [2])
        return [writer.op("add", [state[0], stack]), source]

    after, _ = rewrite(writer.text(writer.loop(writer.constant(3), values, microbatch)), PASS)
    assert ("main" in reductions_by_computation(after)) == (miss is None)
    assert opcodes(after)["all-reduce"] == 1


def contribution(writer, counter, source, miss):
    """An all-reduce, and what is added to the accumulator."""
    peers = writer.peers(lopsided=True)
    while max(map(len, peers.devices)) == 1:
        peers = writer.peers(lopsided=True)
    group = {device: n + 1 for n, devices in enumerate(peers.devices) for device in devices}
    table = [group[device] for device in range(writer.devices)]
    if miss in ("multiply", "select"):
        table[max(peers.devices, key=len)[0]] = 0
    total = value = writer.all_reduce(source, peers, "maximum" if miss == "maximum" else "add")
    kinds = writer.random.choices(["negate", "reshape", "transpose", "multiply", "select"], k=2)
    for kind in [*kinds, miss]:
        if kind == "negate":
            value = writer.op("negate", [value])
        elif kind in ("reshape", "transpose"):
            view = writer.reshape(value) if kind == "reshape" else writer.transpose(value)[0]
            value = writer.op("reshape", [view], dims=source.dims)
        elif kind == "multiply":
            value = writer.op(kind, [writer.spread(writer.by_device(table), value.dims), value])
        elif kind == "select":
            pair = [counter, writer.by_device(table)]
            counts = writer.spread(
                writer.op("compare", pair, "direction=LT", dtype="pred"), value.dims
            )
            value = writer.op(kind, [counts, value, writer.spread(writer.constant(0), value.dims)])
    return total, value


@pytest.mark.parametrize("seed", range(14))
def test_random_programs(seed):
    writer, expected = Writer(seed), set()
    misses = [None, None, "maximum", "multiply", "select", "sum seen", "total seen", "new seen"]
    writer.random.shuffle(misses)

    def step(counter, state):
        source, witness, *olds = state
        news = []
        for old, miss in zip(olds, misses, strict=True):
            total, value = contribution(writer, counter, source, miss)
            news.append(writer.op(writer.random.choice(["add", "subtract"]), [old, value]))
            if seen := {"sum seen": old, "total seen": total, "new seen": news[-1]}.get(miss):
                witness = writer.op("maximum", [witness, seen])
            expected.update([] if miss else [total.name])
        return [writer.op("add", [source, witness]), witness, *news]

    zeros = writer.spread(writer.constant(0), [2, 3])
    values = [writer.parameter([2, 3]) if n < 2 or n % 2 else zeros for n in range(10)]
    after, remarks = rewrite(
        writer.text(writer.loop(writer.constant(seed % 4), values, step)), PASS
    )
    assert changed(remarks) == expected
    assert opcodes(after)["all-reduce"] == len(misses)
