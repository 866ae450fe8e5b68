import pytest

from support.collectives import EVERYONE, PAIRS, Writer, changed, on_four, opcodes, rewrite
from support.passes import apply

PASS = "collective-combiner"


def batches(module):
    """The operands of each collective."""
    found = (op for op in module.entry.instructions if "replica_groups" in op.attrs)
    return sorted(" ".join(operand.name for operand in op.operands) for op in found)


def program(*lines):
    names = [line.split()[0] for line in lines]
    shapes = ", ".join(line.split()[2] for line in lines)
    inputs = [f"{name} = f32[4] parameter({number})" for number, name in enumerate("wxyz")]
    return on_four("\n".join([*inputs, *lines, f"ROOT out = ({shapes}) tuple({', '.join(names)})"]))


def summed(name, operand, groups=EVERYONE, reducer="add"):
    return f"{name} = f32[4] all-reduce({operand}), {groups}, to_apply={reducer}"


FOUR = program(*(summed(f"s{name}", name) for name in "wxyz"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["w x y z"]),
        (":count_limit=3", ["w x y", "z"]),
        (":size_limit=47 B", ["w x", "y z"]),  # 16 B each
        (":all_reduce=false", ["w", "x", "y", "z"]),
    ],
)
def test_limits(options, expected):
    assert batches(rewrite(FOUR, PASS + options)[0]) == expected


def test_other_groups_or_reducers_stay_apart():
    text = program(summed("a", "w"), summed("b", "x", PAIRS), summed("c", "y", reducer="maximum"))
    assert not changed(rewrite(text, PASS)[1])


def test_groups_match_however_they_are_spelled():
    iota = "channel_id=5, replica_groups=[2,2]<=[4], use_global_device_ids=true"
    text = program(summed("a", "w", PAIRS), summed("b", "x", iota))
    assert batches(rewrite(text, PASS)[0]) == ["w x"]


def test_a_dependency_closes_the_batch():
    text = program(summed("a", "w"), "n = f32[4] negate(a)", summed("b", "n"), summed("c", "x"))
    assert batches(rewrite(text, PASS)[0]) == ["n x", "w"]


def test_two_kinds_that_cross_make_no_cycle():
    """Either pair could be combined, but not both."""
    text = program(
        summed("a1", "w"),
        summed("b1", "x", PAIRS),
        "p = f32[4] negate(a1)",
        "q = f32[4] negate(b1)",
        summed("b2", "p", PAIRS),
        summed("a2", "q"),
    )
    assert batches(rewrite(text, PASS)[0]) == ["q", "w", "x p"]


def test_nothing_moves_across_a_side_effect():
    effect = 'e = f32[4] custom-call(y), custom_call_target="log", custom_call_has_side_effect=true'
    assert not changed(apply(program(summed("a", "w"), effect, summed("b", "x")), PASS)[1])


@pytest.mark.parametrize("seed", range(14))
def test_random_programs(seed):
    writer = Writer(seed)
    choose, peers = writer.random.choice, [writer.peers(), writer.peers()]
    values = [writer.parameter([24]) for _ in range(8)]
    values += [writer.all_reduce(value, peers[0]) for value in values[:2]]
    for _ in range(30):
        value, group, kind = choose(values), choose(peers), writer.random.randrange(4)
        if kind == 0:
            values.append(writer.op("add", [value, choose(values)]))
        elif kind == 1:
            values.append(writer.all_reduce(value, group, choose(["add", "maximum"])))
        elif kind == 2:
            values.append(writer.all_gather(writer.reduce_scatter(value, group), group))
        else:
            values.append(writer.reduce_scatter(writer.all_gather(value, group), group))
    text = writer.text(values)
    after = opcodes(rewrite(text, PASS)[0])
    for opcode in ("all-reduce", "all-gather", "reduce-scatter"):
        assert after[opcode] < text.count(f" {opcode}(")
