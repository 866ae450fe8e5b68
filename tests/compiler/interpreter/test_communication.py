"""Who gets what, on 2 replicas of 2 partitions. Device d starts with the value 10**d."""

import numpy as np
import pytest

from hlosim.common.errors import DeadlockError, InputError
from hlosim.compiler.hlo.reader import read_hlo
from hlosim.compiler.interpreter import evaluate

START = "(s32[1], u32[], token[])"


def run(*lines):
    body = "\n".join([*lines[:-1], f"ROOT {lines[-1]}"])
    module = read_hlo(f"""HloModule m, replica_count=2, num_partitions=2
plus {{
  a = s32[] parameter(0)
  b = s32[] parameter(1)
  ROOT c = s32[] add(a, b)
}}
ENTRY main {{
  x = s32[1] parameter(0)
  token = token[] after-all()
  {body}
}}""")
    return evaluate(module, [np.array([[1], [10], [100], [1000]], np.int32)])[0].tolist()


def transfer(channel="channel_id=1, ", validation=""):
    attrs = f'{channel}frontend_attributes={{_xla_send_recv_source_target_pairs="{{{{0,1}}}}"{validation}}}'  # noqa: E501
    done = f", {channel}".removesuffix(", ")
    return [
        f"rx = {START} recv(token), {attrs}",
        f"tx = {START} send(x, token), {attrs}",
        f"sent = token[] send-done(tx){done}",
        f"got = (s32[1], token[]) recv-done(rx){done}",
        "y = s32[1] get-tuple-element(got), index=0",
    ]


@pytest.mark.parametrize(
    ("attrs", "sums"),
    [
        ("replica_groups={}", [101, 1010, 101, 1010]),
        ("channel_id=1, replica_groups={{0},{1}}", [11, 11, 1100, 1100]),
        (
            "channel_id=1, use_global_device_ids=true, replica_groups={{0,3},{1,2}}",
            [1001, 110, 110, 1001],
        ),
    ],
)
def test_the_group_mode_decides_who_sums(attrs, sums):
    assert run(f"y = s32[1] all-reduce(x), {attrs}, to_apply=plus") == [[n] for n in sums]


def test_a_gather_goes_by_the_order_within_the_group():
    gathered = run("y = s32[2] all-gather(x), replica_groups={{1,0}}, dimensions={0}")
    assert gathered == [[100, 1], [1000, 10]] * 2


@pytest.mark.parametrize(
    ("channel", "received"), [("channel_id=1, ", [0, 1, 0, 100]), ("", [0, 0, 1, 10])]
)
def test_a_device_that_is_no_target_receives_zeros(channel, received):
    expected = [[n] for n in received]
    assert run(*transfer(channel)) == expected
    permute = f"y = s32[1] collective-permute(x), {channel}source_target_pairs={{{{0,1}}}}"
    assert run(permute) == expected


def test_a_skipped_receive_is_not_zeroed():
    (first,), (second,), *_ = run(*transfer(validation=',_xla_send_recv_validation="invalid"'))
    assert first == 0
    assert second not in (0, 1)


def test_a_message_that_nobody_receives_is_a_deadlock():
    _, send, done, *_ = transfer()
    with pytest.raises(DeadlockError, match="device 0 waits at tx for device 1, which finishes"):
        run(send, done, "y = s32[1] copy(x)")


def test_a_message_of_another_shape_is_refused():
    recv, send, sent, *_ = transfer()
    wider = [recv.replace("s32[1]", "s32[2]"), send, sent]
    with pytest.raises(InputError, match=r"expects s32\[2\] on device 1"):
        run(*wider, "got = (s32[2], token[]) recv-done(rx), channel_id=1")
