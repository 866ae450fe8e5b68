import pytest

from support.collectives import (
    EVERYONE,
    PAIRS,
    Writer,
    braces,
    changed,
    on_four,
    opcodes,
    outline,
    reasons,
    rewrite,
)
from support.passes import apply

PASS = "collective-matmul"
MATMUL = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def gathered(groups=PAIRS, rows=6):
    return on_four(f"""
        x = f32[3,5] parameter(0)
        w = f32[5,7] parameter(1)
        whole = f32[{rows},5] all-gather(x), {groups}, dimensions={{0}}
        ROOT y = f32[{rows},7] dot(whole, w), {MATMUL}""")


def scattered(reducer="add"):
    return on_four(f"""
        x = f32[6,5] parameter(0)
        w = f32[5,7] parameter(1)
        y = f32[6,7] dot(x, w), {MATMUL}
        ROOT own = f32[3,7] reduce-scatter(y), {PAIRS}, dimensions={{0}}, to_apply={reducer}""")


def test_gather_then_dot():
    assert outline(rewrite(gathered(), PASS)[0].entry)[2:] == [
        "f32[3,5] collective-permute",
        "f32[6,7] broadcast",
        "f32[3,7] dot",
        "f32[6,7] dynamic-update-slice",
        "f32[3,7] dot",
        "f32[6,7] dynamic-update-slice",
    ]


def test_dot_then_reduce_scatter():
    assert outline(rewrite(scattered(), PASS)[0].entry)[2:] == [
        "f32[3,5] dynamic-slice",
        "f32[3,7] dot",
        "f32[3,7] collective-permute",
        "f32[3,5] dynamic-slice",
        "f32[3,7] dot",
        "f32[3,7] add",
    ]


def test_a_maximum_stays():
    assert reasons(rewrite(scattered("maximum"), PASS)[1]) == {"own": "it is not a sum"}


@pytest.mark.parametrize(
    ("options", "fires"),
    [
        ("threshold=240 B", True),  # 12 x 5 x 4 B
        ("threshold=241 B", False),
        ("max_group_size=4", True),
        ("max_group_size=3", False),
    ],
)
def test_gates(options, fires):
    assert bool(changed(apply(gathered(EVERYONE, 12), f"{PASS}:{options}")[1])) == fires


def test_only_if_faster():
    """Three permutes of 60 bytes cost three launches, where the gather costs one."""
    _, remarks = apply(gathered(EVERYONE, 12), f"{PASS}:only_if_faster=true")
    assert "a ring takes at least" in reasons(remarks)["whole"]


def test_a_dot_between_two_collectives_is_cut_once():
    after, remarks = rewrite(
        on_four(f"""
        x = f32[3,5] parameter(0)
        w = f32[5,7] parameter(1)
        whole = f32[12,5] all-gather(x), {EVERYONE}, dimensions={{0}}
        y = f32[12,7] dot(whole, w), {MATMUL}
        ROOT own = f32[3,7] reduce-scatter(y), {EVERYONE}, dimensions={{0}}, to_apply=add"""),
        PASS,
    )
    assert (changed(remarks), opcodes(after)["dot"]) == ({"own"}, 4)


def dot(writer, value, side):
    """With random batch and contracted dimensions of `value`, and a new other operand."""
    axes = writer.random.sample(range(len(value.dims)), len(value.dims))
    batch, contracted = axes[1 : 1 + writer.random.randrange(2)], axes[:1]
    shared = [value.dims[axis] for axis in batch + contracted]
    other = writer.parameter([*shared, value.dims[axes[-1]]])
    own = (value, batch, contracted)
    theirs = (other, list(range(len(batch))), [len(batch)])
    sides = [theirs, own] if side else [own, theirs]
    attrs = ", ".join(
        f"{name}_batch_dims={braces(b)}, {name}_contracting_dims={braces(c)}"
        for name, (_, b, c) in zip(("lhs", "rhs"), sides, strict=True)
    )
    free = [size for v, b, c in sides for axis, size in enumerate(v.dims) if axis not in b + c]
    return writer.op("dot", [v for v, _, _ in sides], attrs, [*shared[:-1], *free])


def passage(writer, value):
    for _ in range(writer.random.randrange(3)):
        kind = writer.random.choice(["negate", "copy", "transpose", "reshape"])
        if kind == "transpose":
            value = writer.transpose(value)[0]
        else:
            value = writer.op(kind, [value], dims=[*value.dims, 1] if kind == "reshape" else None)
    return value


def has_ring(writer, peers):
    """A permute stays within each replica or each partition, and does the same in all of them."""
    pairs = {(d, g[(n + 1) % len(g)]) for g in peers.devices for n, d in enumerate(g)}
    places = [[divmod(device, writer.partitions) for device in pair] for pair in pairs]
    return any(
        all(a[kept] == b[kept] for a, b in places)
        and len({(a[1 - kept], b[1 - kept]) for a, b in places}) == count
        for kept, count in ((0, writer.partitions), (1, writer.replicas))
    )


@pytest.mark.parametrize("seed", range(28))
def test_random_programs(seed):
    writer, results, expected = Writer(seed), [], set()
    choose = writer.random.randrange
    while len(expected) < 2:
        peers = writer.peers()
        whole = writer.all_gather(writer.parameter([2, 3, 1]), peers, choose(3))
        results += [dot(writer, passage(writer, whole), choose(2)) for _ in range(1 + choose(2))]
        results += [whole] * choose(2)
        product = dot(writer, writer.parameter([peers.size] * 3), choose(2))
        view, is_seen = passage(writer, product), choose(4) == 0
        axis = writer.random.choice([n for n, size in enumerate(view.dims) if size == peers.size])
        results += [writer.reduce_scatter(view, peers, axis)]
        if has_ring(writer, peers):
            expected |= {whole.name} if is_seen else {whole.name, results[-1].name}
        results += [product] * is_seen
    options = f"{PASS}:directions={'one' if seed < 14 else 'both'}"
    assert changed(rewrite(writer.text(results), options)[1]) == expected
