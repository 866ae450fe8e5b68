"""Each damaged program is refused at the right instruction."""

import pytest

from hlosim.common.errors import InputError
from hlosim.compiler.load import load_program
from support.hlo_samples import SAMPLES

DAMAGE = [
    ("local", "iota_dimension=1", "iota_dimension=2", "count has an iota_dimension outside"),
    ("local", "{3, -inf}", "{3}", "table is a malformed constant"),
    ("local", "select(less, x, wide)", "select(less, x)", "chosen has 2 operands"),
    ("local", "compare(x, count)", "compare(x, ids)", "less has the shape"),
    ("local", "dimensions={1,0}", "dimensions={1,1}", "turned needs each dimension"),
    ("local", "rhs_contracting_dims={0}", "rhs_contracting_dims={1}", "product has operands whose"),
    ("local", "[2:10:2]", "[12:20:2]", "part reads outside"),
    ("local", "1_2_1", "1_2_2", r"padded has the shape f32\[10\] where f32\[13\]"),
    ("local", "concatenate(part, padded)", "concatenate(part, part)", "joined has the shape"),
    ("local", "slice(flipped, one)", "slice(flipped, zero)", "window needs an integer scalar"),
    ("local", "(flipped, window, one)", "(flipped, flat, one)", "updated cannot fit"),
    ("control_flow", " conditional(which", " conditonal(which", "y has branch_computations"),
    ("local", "k=2", "k=9", "top needs at least k"),
    ("local", "dimensions={1}, to_apply", "dimensions={0}, to_apply", "total has the shape"),
    ("local", "slice_sizes={1,8}", "slice_sizes={1,4}", "rows has slice_sizes"),
    ("local", "update_window_dims={1}", "update_window_dims={0}", "spread has update_window"),
    ("local", "feature_group_count=1", "feature_group_count=0", "conv has batch sizes"),
    ("local", "pad=0_1x0_1", "pad=0_9x0_1", "conv has a window"),
    ("local", "stride=2x2}, to_apply", "stride=2x0}, to_apply", "pooled has a bad window"),
    ("local", "fft_length={8}", "fft_length={7}", "spectrum has an fft_length"),
    ("collectives", "[2,2]<=[2,2]T(1,0)", "[1,4]<=[4]", "gather cannot turn"),
    ("collectives", "{{0,1},{2,3}}", "{{0,1},{2,2}}", "pieces names an id twice"),
    ("collectives", "{{0,1},{2,3}}", "{{0,1},{2,4}}", "pieces names id 4"),
    ("collectives", "groups={{0,1},{2,3}}", "group={{0,1},{2,3}}", "pieces has the unknown attr"),
    ("collectives", "{2,3},{3,0}", "{2,3},{3,1}", "shift names a source or a target twice"),
    ("collectives", "all-reduce-done(reduce)", "all-gather-done(reduce)", "reduced cannot await"),
    ("collectives", "all-reduce-done(reduce)", "negate(scattered)", "reduce is never awaited"),
    ("control_flow", "send(x, order)", "send(i, order)", "send has the data"),
    ("control_flow", "(which, data, x)", "(which, data)", "y needs one operand for each branch"),
    ("control_flow", "condition=condition", "condition=body", "loop has the shape"),
    ("control_flow", "(loop), index=1", "(loop), index=2", "last reads outside"),
    ("control_flow", "v = f32[8] parameter(0)", "v = f32[8] parameter(1)", "n ends negated"),
    ("compiled", "[0:8], [0:16]", "[0:9], [0:16]", "cut has the shape"),
]


@pytest.mark.parametrize(("name", "old", "new", "message"), DAMAGE)
def test_damage_is_named(name, old, new, message):
    assert SAMPLES[name].count(old) == 1
    text = SAMPLES[name].replace(old, new)
    with pytest.raises(InputError, match=rf"^<program>:(\d+): {message}") as raised:
        load_program(text)
    line = int(str(raised.value).split(":")[1])
    assert f"{message.split()[0]} = " in text.splitlines()[line - 1]
