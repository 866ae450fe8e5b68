import json

import numpy as np
import pytest

from hlosim import InputError
from hlosim.compiler.analysis.replication import Replication
from hlosim.compiler.hlo.reader import read_hlo
from hlosim.compiler.interpreter import evaluate, random_inputs, trace
from support.collectives import EVERYONE, PAIRS, Writer, braces, on_four
from support.passes import apply
from support.shared import SHARED, read, shared_files

ALL, NONE, HALVES = [[0, 1, 2, 3]], [[0], [1], [2], [3]], [[0, 1], [2, 3]]


def classes(text):
    module = read_hlo(text)
    analysis = Replication(module)
    return {op.name: analysis.classes(op).to_lists() for op in module.instructions(fused=False)}


def equal_devices(held):
    """The truth: devices by the bytes that they hold."""
    found = {}
    for device, array in enumerate(held):
        found.setdefault(np.asarray(array).tobytes(), []).append(device)
    return list(found.values())


def generic_inputs(module):
    """Large odd integers: sums and products of them are exact, and equal only by necessity."""
    generator = np.random.default_rng(0)
    return [
        generator.integers(-(2**31), 2**31, x.shape).astype(x.dtype) | 1
        for x in random_inputs(module)
    ]


@pytest.mark.parametrize("path", shared_files("cases/0[6-9]_*.hlo"))
def test_cases(path):
    expected = json.loads(read(SHARED / "cases/expected.json"))["cases"][path.name]
    module = read_hlo(read(path))
    analysis, named = Replication(module), {op.name: op for op in module.instructions()}
    for name, truth in expected["values"].items():
        assert analysis.classes(named[name]).to_lists() == truth["device_classes"]
        for axis in ("partitions", "replicas"):
            assert analysis.rows(named[name], axis) == truth[f"across_{axis}"]
    for query in expected.get("queries", []):
        answer = analysis.is_replicated(named[query["instruction"]], query["axis"], query["groups"])
        assert answer == query["replicated"]


def assert_exact(text):
    module = read_hlo(text)
    analysis, outputs = Replication(module), evaluate(module, generic_inputs(module))
    for op, held in zip(module.entry.root.operands, outputs, strict=True):
        assert analysis.classes(op).to_lists() == equal_devices(held), op.name


def chain(writer, values, steps, reducers=("add",)):
    """Adds all-reduces, all-gathers and elementwise ops to `values`."""
    choose = writer.random.choice
    for _ in range(steps):
        value, kind = choose(values[-4:]), writer.random.random()
        if kind < 0.5:
            values.append(writer.all_reduce(value, writer.peers(lopsided=True), choose(reducers)))
        elif kind < 0.65 and value.dims[0] < 2000:
            values.append(writer.all_gather(value, writer.peers()))
        elif kind < 0.7:
            values.append(writer.op("negate", [value]))
        else:
            other = choose([v for v in values if v.dims == value.dims])
            values.append(writer.op(choose(["add", "subtract", "multiply"]), [value, other]))
    return values


@pytest.mark.parametrize("seed", range(70))
def test_exact_on_chains(seed):
    writer = Writer(seed, "s64")
    reducers = [("add",), ("add", "add", "maximum"), ("add", "multiply")][seed % 3]
    values = chain(writer, [writer.parameter([200]), writer.parameter([200])], 10, reducers)
    assert_exact(writer.text(values))


@pytest.mark.parametrize("seed", range(28))
def test_exact_on_maxima_and_minima(seed):
    writer = Writer(seed)
    choose, values = writer.random.choice, [writer.parameter([2000]), writer.parameter([2000])]
    for _ in range(4):
        values.append(writer.all_reduce(choose(values), writer.peers(lopsided=True), "maximum"))
        values.append(writer.op(choose(["maximum", "minimum"]), [values[-1], choose(values)]))
    assert_exact(writer.text(values))


def anything(writer, values, depth=0):
    """One more value of the same shape, by any means that the analysis has a rule for."""
    choose, (value, other) = writer.random.choice, writer.random.choices(values[-5:], k=2)
    kind = choose(["reduce"] * 3 + ["mix", "table", "permute", "scatter", "exchange", "nested"])
    few = [writer.random.randrange(3) for _ in range(writer.devices)]
    if kind == "reduce":
        return writer.all_reduce(value, writer.peers(lopsided=True), choose(["add", "maximum"]))
    if kind == "table":
        return writer.op("add", [value, writer.spread(writer.by_device(few), value.dims)])
    if kind == "scatter":
        peers = writer.peers()
        return writer.reduce_scatter(writer.all_gather(value, peers), peers)
    if kind in ("permute", "exchange"):
        count, channel = choose(
            [(writer.replicas, ""), (writer.partitions, "channel_id=CHANNEL, ")]
        )
        if kind == "exchange":
            groups = braces(writer.split(count, lopsided=False))
            return writer.op(
                "all-to-all", [value], f"{channel}replica_groups={groups}, dimensions={{0}}"
            )
        sources, targets = (writer.random.sample(range(count), count) for _ in range(2))
        pairs = [list(p) for p in zip(sources, targets, strict=True)][
            : choose([count, 1 + count // 2])
        ]
        return writer.op(
            "collective-permute", [value], f"{channel}source_target_pairs={braces(pairs)}"
        )
    if kind == "mix" or depth > 1:
        return writer.op(choose(["add", "subtract", "multiply", "minimum"]), [value, other])
    return nested(writer, value, other, few, depth + 1)


def nested(writer, value, other, few, depth):
    """A loop, a conditional or a call. Where devices part ways, they do not communicate."""
    diverges = writer.random.random() < 0.4
    number = writer.by_device(few) if diverges else writer.constant(writer.random.randrange(4))

    def step(values):
        if diverges:
            return writer.op(writer.random.choice(["add", "multiply"]), [values[0], values[-1]])
        return anything(writer, [*values, anything(writer, values, depth)], depth)

    def callee():
        return writer.computation(value.shape, lambda name: step([value._replace(name=name)]))

    kind = writer.random.choice(["loop", "loop", "conditional", "call"])
    if kind == "loop":
        return writer.loop(number, [value, other], lambda _, state: [state[1], step(state)])[0]
    if kind == "call":
        return writer.op("call", [value], f"to_apply={callee()}")
    branches = f"branch_computations={{{callee()}, {callee()}}}"
    return writer.op("conditional", [number, value, other], branches, value.dims)


@pytest.mark.parametrize("seed", range(70))
def test_sound_on_anything(seed):
    writer = Writer(seed)
    local = writer.parameter([24])
    values = [local, writer.spread(writer.constant(3), [24])]
    values += [writer.all_reduce(local, writer.peers(lopsided=True))]
    for _ in range(8):
        values.append(anything(writer, values))
    module = read_hlo(writer.text(values))
    if seed % 3 == 0:
        module, _ = apply(module, "async-collective-creator")
    analysis, joined = Replication(module), 0
    for op, held in trace(module, generic_inputs(module)).items():
        for leaf, found in enumerate(analysis.leaves(op)):
            for devices in found.to_lists():
                seen = {np.asarray(held[d][leaf]).tobytes() if held[d] else None for d in devices}
                assert len(seen) == 1, (op.name, leaf, devices)
                joined += len(devices) > 1 and op.shape.rank
    assert joined


def test_sums_in_another_order_are_equal():
    found = classes(
        on_four(f"""
        x = f32[2] parameter(0)
        pairs = f32[2] all-reduce(x), {PAIRS}, to_apply=add
        crossed = f32[2] all-reduce(pairs), channel_id=3, replica_groups={{{{0,2}},{{3,1}}}},
            use_global_device_ids=true, to_apply=add
        ROOT ordered = f32[4] all-gather(pairs), channel_id=4, replica_groups={{{{0,2}},{{3,1}}}},
            use_global_device_ids=true, dimensions={{0}}""")
    )
    assert (found["pairs"], found["crossed"], found["ordered"]) == (HALVES, ALL, [[0, 2], [1, 3]])


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("", [[0], [1], [2], [3], [4], [5], [6], [7]]),
        (", parameter_replication={true}", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        (", sharding={replicated}", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (", sharding={replicated}, parameter_replication={true}", [list(range(8))]),
        (", sharding={replicated}, parameter_replication={false}", [[d] for d in range(8)]),
        (
            ", sharding={devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}",
            [[0, 2], [1, 3], [4, 6], [5, 7]],
        ),
        (
            ", sharding={devices=[2,2]3,0,1,2 last_tile_dims={replicated}}",
            [[0, 3], [1, 2], [4, 7], [5, 6]],
        ),
    ],
)
def test_declared_parameters(declared, expected):
    text = f"""HloModule m, replica_count=2, num_partitions=4
    ENTRY main {{
      x = f32[2] parameter(0){declared}
      ROOT y = f32[2] negate(x)
    }}"""
    assert classes(text)["y"] == expected


def test_a_sharding_that_names_a_device_twice_is_refused():
    text = on_four(f"""
        x = f32[2] parameter(0), sharding={{devices=[2,2]0,0,1,2 last_tile_dim_replicate}}
        ROOT y = f32[2] all-reduce(x), {PAIRS}, to_apply=add""")
    with pytest.raises(InputError, match="x has a malformed sharding"):
        classes(text)


def test_fusions_calls_and_tuple_leaves():
    module = read_hlo(
        on_four(
            f"""
            x = f32[2] parameter(0)
            same = f32[2] all-reduce(x), {EVERYONE}, to_apply=add
            pairs = f32[2] all-reduce(x), {PAIRS}, to_apply=add
            a = f32[2] fusion(same), kind=kLoop, calls=twice
            b = f32[2] call(pairs), to_apply=twice
            opaque = f32[2] custom-call(same), custom_call_target="mine"
            ROOT out = (f32[2], f32[2], f32[2]) tuple(a, b, opaque)""",
            "twice {\n p = f32[2] parameter(0)\n ROOT q = f32[2] add(p, p)\n}",
        )
    )
    leaves = Replication(module).leaves(module.entry.root)
    assert [leaf.to_lists() for leaf in leaves] == [ALL, HALVES, NONE]


def test_a_mapped_function_may_read_the_device_id():
    text = on_four(
        """same = u32[2] constant({1, 2})
        ROOT y = u32[2] map(same), dimensions={0}, to_apply=own""",
        "own {\n p = u32[] parameter(0)\n id = u32[] partition-id()\n ROOT q = u32[] add(p, id)\n}",
    )
    assert classes(text)["y"] == NONE


def test_thousands_of_devices():
    text = on_four("""
        x = f32[2] parameter(0)
        rows = f32[2] all-reduce(x), channel_id=1, replica_groups=[128,64]<=[8192],
            use_global_device_ids=true, to_apply=add
        ROOT all = f32[2] all-reduce(rows), channel_id=2, replica_groups=[64,128]<=[128,64]T(1,0),
            use_global_device_ids=true, to_apply=add""")
    found = classes(text.replace("num_partitions=4", "num_partitions=8192"))
    assert found["rows"] == np.arange(8192).reshape(128, 64).tolist()
    assert found["all"] == [list(range(8192))]
