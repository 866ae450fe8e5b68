"""Synthetic programs of any size, as HLO text."""

_ADD = """add {
  x = bf16[] parameter(0)
  y = bf16[] parameter(1)
  ROOT sum = bf16[] add(x, y)
}"""
_DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def _groups(devices: int, size: int, stride: int = 1) -> str:
    """Groups of `size` devices that lie `stride` apart."""
    order = f"[{devices // (size * stride)},{size},{stride}]T(0,2,1)"
    return f"replica_groups=[{devices // size},{size}]<={order}, use_global_device_ids=true"


def fsdp_chain(devices: int, layers: int = 32) -> str:
    """Per layer, two gathers and a reduce-scatter of 400 MB over all devices, and two dots."""
    shard = -(-200_000_000 // devices)
    part, whole, square = f"bf16[{shard}]", f"bf16[{shard * devices}]", "bf16[8192,8192]"
    groups = f"{_groups(devices, devices)}, dimensions={{0}}"
    lines = [f"r0 = {part} parameter(0)", f"b0 = {square} parameter(1)"]
    for n in range(1, layers + 1):
        lines += [
            f"g{n} = {whole} all-gather(r{n - 1}), channel_id={3 * n}, {groups}",
            f"a{n} = {square} dot(b{n - 1}, b{n - 1}), {_DOT}",
            f"h{n} = {whole} all-gather(r{n - 1}), channel_id={3 * n + 1}, {groups}",
            f"b{n} = {square} dot(a{n}, a{n}), {_DOT}",
            f"r{n} = {part} reduce-scatter(h{n}), channel_id={3 * n + 2}, {groups}, to_apply=add",
        ]
    lines.append(f"ROOT out = ({part}, {square}) tuple(r{layers}, b{layers})")
    body = "\n  ".join(lines)
    return f"HloModule fsdp, num_partitions={devices}\n{_ADD}\nENTRY main {{\n  {body}\n}}\n"


def pipeline(stages: int = 8, data: int = 1600, tensor: int = 8, trips: int = 32) -> str:
    """Each trip, a data all-reduce and the permute to the next stage cross the NICs together."""
    stage_size = data * tensor
    devices = stages * stage_size
    pairs = ",".join(f"{{{d},{d + stage_size}}}" for d in range(devices - stage_size))
    array = "bf16[8192,8192]"
    state = f"(s32[], {array}, {array})"
    return f"""HloModule pipeline, num_partitions={devices}
{_ADD}
condition {{
  state = {state} parameter(0)
  i = s32[] get-tuple-element(state), index=0
  trips = s32[] constant({trips})
  ROOT more = pred[] compare(i, trips), direction=LT
}}
body {{
  carried = {state} parameter(0)
  trip = s32[] get-tuple-element(carried), index=0
  x = {array} get-tuple-element(carried), index=1
  w = {array} get-tuple-element(carried), index=2
  sending = ({array}, {array}) collective-permute-start(x), channel_id=1, \
source_target_pairs={{{pairs}}}
  reducing = {array} all-reduce-start(w), channel_id=2, {_groups(devices, data, tensor)}, \
to_apply=add
  y = {array} dot(x, w), {_DOT}
  summed = {array} all-reduce(y), channel_id=3, {_groups(devices, tensor)}, to_apply=add
  received = {array} collective-permute-done(sending)
  reduced = {array} all-reduce-done(reducing)
  z = {array} dot(received, summed), {_DOT}
  one = s32[] constant(1)
  next = s32[] add(trip, one)
  ROOT out = {state} tuple(next, z, reduced)
}}
ENTRY main {{
  x0 = {array} parameter(0)
  w0 = {array} parameter(1)
  zero = s32[] constant(0)
  start = {state} tuple(zero, x0, w0)
  ROOT loop = {state} while(start), condition=condition, body=body
}}
"""
