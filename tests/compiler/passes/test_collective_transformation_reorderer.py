import json
import math

import pytest

from hlosim.compiler.ir.attributes import frontend_attributes, integer, ints
from support.collectives import EVERYONE, Writer, changed, on_four, outline, reasons, rewrite
from support.shared import SHARED, needs_shared, read, shared_files

PASS = "collective-transformation-reorderer"


def test_both_halves():
    after, _ = rewrite(
        on_four(f"""
        x = f32[2,3,5] parameter(0)
        whole = f32[2,3,20] all-gather(x), {EVERYONE}, dimensions={{2}}
        rows = f32[6,20] reshape(whole)
        y = f32[6,20] negate(rows)
        flat = f32[120] reshape(y)
        sum = f32[120] all-reduce(flat), {EVERYONE}, to_apply=add
        ROOT z = f32[120] abs(sum)"""),
        PASS,
    )
    assert outline(after.entry) == [
        "f32[2,3,5] parameter",
        "f32[6,5] reshape",
        "f32[6,20] all-gather",
        "f32[6,20] negate",
        "f32[6,20] all-reduce",
        "f32[120] reshape",
        "f32[120] abs",
    ]


def test_variadic_and_constrained_collectives_stay():
    _, remarks = rewrite(
        on_four(f"""
        x = f32[2,3] parameter(0)
        flat = f32[6] reshape(x)
        both = (f32[6], f32[2,3]) all-reduce(flat, x), {EVERYONE}, to_apply=add
        first = f32[6] get-tuple-element(both), index=0
        fixed = f32[24] all-gather(first), {EVERYONE}, dimensions={{0}}, constrain_layout=true
        ROOT z = f32[24,1] reshape(fixed)"""),
        PASS,
    )
    assert not changed(remarks)
    assert reasons(remarks) == {"both": "it is variadic", "fixed": "its layout is constrained"}


@pytest.mark.parametrize("path", shared_files("cases/0[1-4]_*.hlo"))
def test_all_reduce_cases(path):
    expected = json.loads(read(SHARED / "cases/expected.json"))["cases"][path.name]
    after, remarks = rewrite(read(path), PASS)
    assert changed(remarks) == set(expected["moved"])
    users = after.entry.users()
    for name, moved in expected["moved"].items():
        op = next(op for op in after.entry.instructions if op.name == name)
        assert (op.opcode, op.operands[0].name) == ("all-reduce", moved["new_operand"])
        assert list(op.shape.dims) == moved["new_shape"]
        assert integer(op, "channel_id") == moved["channel_id"]
        assert frontend_attributes(op) == moved.get("frontend_attributes", {})
        for dims in moved["reshapes_after"]:
            (op,) = users[op]
            assert (op.opcode, list(op.shape.dims)) == ("reshape", dims)


@needs_shared
def test_all_gather_case():
    """XLA stops before `fused` and `unit_added`, though both moves are legal."""
    after, remarks = rewrite(read(SHARED / "cases/05_reorder_gather.hlo"), PASS)
    assert changed(remarks) == {"moves", "unit_source"}
    assert set(reasons(remarks)) == {"split_source", "lookalike_source"}
    fused, _, unit, _ = after.entry.root.operands
    assert (fused.name, ints(fused, "dimensions"), integer(fused, "channel_id")) == (
        "moves",
        (1,),
        1,
    )
    assert fused.operands[0].shape.dims == (6, 10, 3)
    assert fused.operands[0].operands[0].shape.dims == (6, 5, 2, 3)
    assert (unit.operands[0].shape.dims, ints(unit, "dimensions")) == ((6, 1, 5, 6), (2,))


@pytest.mark.parametrize("seed", range(14))
def test_random_programs(seed):
    writer, results, expected = Writer(seed), [], set()
    for miss in (None, "shared reshape", "two users"):
        view = writer.reshape(writer.reshape(writer.parameter([2, 3, 4])))
        total = writer.all_reduce(view, writer.peers(lopsided=True))
        results += [writer.op("negate", [total])]
        results += {None: [], "shared reshape": [view], "two users": [total]}[miss]
        expected |= set() if miss else {total.name}
    for _ in range(6):
        axis = writer.random.randrange(3)
        whole = writer.all_gather(writer.parameter([2, 3, 2]), writer.peers(), axis)
        results.append(view := writer.reshape(whole))
        before, size = math.prod(whole.dims[:axis]), whole.dims[axis]
        if any(
            math.prod(view.dims[:n]) == before and d % size == 0 for n, d in enumerate(view.dims)
        ):
            expected.add(whole.name)
    assert changed(rewrite(writer.text(results), PASS)[1]) == expected
