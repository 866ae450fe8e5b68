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

PASS = "all-reduce-simplifier"


def twice(first, second):
    return on_four(f"""
        x = f32[8] parameter(0)
        first = f32[8] all-reduce(x), {first}, to_apply=add
        ROOT second = f32[8] all-reduce(first), {second}""")


def test_a_sum_of_equal_values_is_a_product():
    after, _ = rewrite(twice(EVERYONE, f"{PAIRS}, to_apply=add"), PASS)
    assert outline(after.entry) == [
        "f32[8] parameter",
        "f32[8] all-reduce",
        "f32[8] broadcast",
        "f32[8] multiply",
    ]


def test_values_equal_only_in_pairs_still_need_a_sum_over_four():
    assert not rewrite(twice(PAIRS, f"{EVERYONE}, to_apply=add"), PASS)[1]


def test_a_parameter_that_is_declared_replicated():
    text = on_four(f"""
        x = f32[8] parameter(0), sharding={{devices=[2,2]<=[4] last_tile_dim_replicate}}
        pairs = f32[8] all-reduce(x), {PAIRS}, to_apply=add
        ROOT everyone = f32[8] all-reduce(pairs), {EVERYONE}, to_apply=add""")
    assert changed(rewrite(text, PASS)[1]) == {"pairs"}


def test_a_product_stays():
    _, remarks = rewrite(twice(EVERYONE, f"{PAIRS}, to_apply=multiply"), PASS)
    assert not changed(remarks)
    assert "not a sum" in reasons(remarks)["second"]


def test_a_variadic_one_keeps_the_operands_that_differ():
    after, _ = rewrite(
        on_four(f"""
        x = f32[8] parameter(0)
        y = f32[3] parameter(1)
        same = f32[2] constant({{1, 2}})
        ROOT all = (f32[8], f32[2], f32[3]) all-reduce(x, same, y), {PAIRS}, to_apply=add"""),
        PASS,
    )
    (left,) = (op for op in after.entry.instructions if op.opcode == "all-reduce")
    assert [operand.name for operand in left.operands] == ["x", "y"]


def test_groups_of_one_vanish():
    alone = "channel_id=1, replica_groups={{0},{1},{2},{3}}, use_global_device_ids=true"
    after, _ = rewrite(
        on_four(f"""
        x = f32[8] parameter(0)
        a = f32[8] all-reduce(x), {alone}, to_apply=multiply
        b = f32[8] all-gather(a), {alone}, dimensions={{0}}
        ROOT c = f32[8] reduce-scatter(b), {alone}, dimensions={{0}}, to_apply=add"""),
        PASS,
    )
    assert opcodes(after) == {"parameter": 1}


@pytest.mark.parametrize("seed", range(14))
def test_random_programs(seed):
    """A collective goes exactly when each of its groups lies within one of the sum before it."""
    writer, results, expected = Writer(seed), [], set()
    for trial in range(8):
        kind = writer.random.choice(["add", "maximum", "gather", "scatter"])
        peers = writer.peers(lopsided=kind in ("add", "maximum"))
        earlier = writer.peers(lopsided=True) if trial % 2 else peers
        value = writer.op("negate", [writer.all_reduce(writer.parameter([2, 24]), earlier)])
        if kind == "gather":
            results.append(writer.all_gather(value, peers, trial % 2))
        elif kind == "scatter":
            results.append(writer.reduce_scatter(value, peers, 1))
        else:
            results.append(writer.all_reduce(value, peers, kind))
        if all(any(set(g) <= set(h) for h in earlier.devices) for g in peers.devices):
            expected.add(results[-1].name)
    _, remarks = rewrite(writer.text(results), PASS)
    assert changed(remarks) & {result.name for result in results} == expected != set()
