"""Valid HLO programs that between them cover most opcodes, attributes and spellings."""

# ruff: noqa: E501

_ADD = """
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}
"""

LOCAL = f"""HloModule local, input_output_alias={{ {{0}}: (0, {{}}, may-alias) }}
{_ADD}
greater {{
  p = f32[] parameter(0)
  q = f32[] parameter(1)
  ROOT gt = pred[] compare(p, q), direction=GT
}}

ENTRY main {{
  x = f32[4,8]{{1,0}} parameter(0)
  ids = s32[3,1] parameter(1)
  image = f32[1,6,6,2] parameter(2)
  zero = f32[] constant(0)
  one = s32[] constant(1)
  table = f32[2,2] constant({{ {{1, 2}}, {{3, -inf}} }})
  count = f32[4,8] iota(), iota_dimension=1
  wide = f32[4,8] broadcast(zero), dimensions={{}}
  less = pred[4,8] compare(x, count), direction=LT
  chosen = f32[4,8] select(less, x, wide)
  narrow = bf16[4,8] convert(chosen)
  bits = u16[4,8] bitcast-convert(narrow)
  turned = f32[8,4] transpose(chosen), dimensions={{1,0}}
  product = f32[4,4] dot(x, turned), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  flat = f32[16] reshape(product)
  part = f32[4] slice(flat), slice={{[2:10:2]}}
  padded = f32[10] pad(part, zero), padding=1_2_1
  joined = f32[14] concatenate(part, padded), dimensions={{0}}
  flipped = f32[14] reverse(joined), dimensions={{0}}
  window = f32[2] dynamic-slice(flipped, one), dynamic_slice_sizes={{2}}
  updated = f32[14] dynamic-update-slice(flipped, window, one)
  sorted = f32[14] sort(updated), dimensions={{0}}, to_apply=greater
  top = (f32[4,2], s32[4,2]) topk(x), k=2, largest=true
  total = f32[4] reduce(x, zero), dimensions={{1}}, to_apply=add
  rows = f32[3,8] gather(x, ids), offset_dims={{1}}, collapsed_slice_dims={{0}},
    start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,8}}
  spread = f32[4,8] scatter(x, ids, rows), update_window_dims={{1}}, inserted_window_dims={{0}},
    scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add
  kernel = f32[3,3,2,4] broadcast(total), dimensions={{3}}
  conv = f32[1,3,3,4] convolution(image, kernel), window={{size=3x3 stride=2x2 pad=0_1x0_1}},
    dim_labels=b01f_01io->b01f, feature_group_count=1
  pooled = f32[2,4] reduce-window(x, zero), window={{size=2x2 stride=2x2}}, to_apply=add
  back = f32[4,8] select-and-scatter(x, pooled, zero), window={{size=2x2 stride=2x2}},
    select=greater, scatter=add
  spectrum = c64[4,5] fft(back), fft_type=RFFT, fft_length={{8}}
  ROOT all = (f32[4,8], f32[14], f32[1,3,3,4], c64[4,5]) tuple(spread, sorted, conv, spectrum)
}}
"""

COLLECTIVES = f"""HloModule collectives, num_partitions=4
{_ADD}
wrapped {{
  w = f32[8,4] parameter(0)
  ROOT rs = f32[2,4] reduce-scatter(w), channel_id=9, replica_groups={{{{0,1,2,3}}}},
    use_global_device_ids=true, dimensions={{0}}, to_apply=add
}}

ENTRY main {{
  x = f32[4,4] parameter(0)
  gather = (f32[4,4], f32[8,4]) all-gather-start(x), channel_id=1, dimensions={{0}},
    replica_groups=[2,2]<=[2,2]T(1,0), use_global_device_ids=true
  square = f32[4,4] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  gathered = f32[8,4] all-gather-done(gather)
  summed = (f32[4,4], f32[8,4]) all-reduce(square, gathered), channel_id=2, to_apply=add,
    replica_groups=mesh['a'=2,'b'=2] {{'b'}}, use_global_device_ids=true
  first = f32[4,4] get-tuple-element(summed), index=0
  traded = f32[4,4] all-to-all(first), channel_id=3, replica_groups={{{{0,1,2,3}}}}, dimensions={{1}}
  pieces = (f32[4,4], f32[4,4]) all-to-all(x, first), channel_id=6, replica_groups={{{{0,1}},{{2,3}}}}
  shift = (f32[4,4], f32[4,4], u32[], u32[]) collective-permute-start(traded), channel_id=4,
    source_target_pairs={{{{0,1}},{{1,2}},{{2,3}},{{3,0}}}}
  generic = ((f32[8,4]), f32[2,4]) async-start(gathered), calls=wrapped
  shifted = f32[4,4] collective-permute-done(shift), control-predecessors={{generic}}
  scattered = f32[2,4] async-done(generic)
  reduce = f32[2,4] all-reduce-start(scattered), channel_id=7, replica_groups={{}}, to_apply=add
  reduced = f32[2,4] all-reduce-done(reduce)
  told = f32[4,4] collective-broadcast(shifted), channel_id=5, replica_groups={{{{2,0,1,3}}}}
  ROOT result = (f32[4,4], f32[2,4]) tuple(told, reduced)
}}
"""

CONTROL_FLOW = """HloModule control_flow, num_partitions=2

negated {
  v = f32[8] parameter(0)
  ROOT n = f32[8] negate(v)
}

same {
  ROOT s = f32[8] parameter(0)
}

body {
  state = (s32[], f32[8]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[8] get-tuple-element(state), index=1
  order = token[] after-all()
  recv = (f32[8], u32[], token[]) recv(order), channel_id=1,
    frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1}}"}
  send = (f32[8], u32[], token[]) send(x, order), channel_id=1,
    frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1}}"}
  received = (f32[8], token[]) recv-done(recv), channel_id=1
  sent = token[] send-done(send), channel_id=1
  data = f32[8] get-tuple-element(received), index=0
  id = u32[] partition-id()
  table = s32[2] constant({1, 0})
  entry = s32[1] dynamic-slice(table, id), dynamic_slice_sizes={1}
  which = s32[] reshape(entry)
  y = f32[8] conditional(which, data, x), branch_computations={negated, same}
  passed = f32[8] collective-permute(y), channel_id=2, source_target_pairs={{0,1},{1,0}}
  one = s32[] constant(1)
  next = s32[] add(i, one)
  ROOT updated = (s32[], f32[8]) tuple(next, passed)
}

condition {
  tested = (s32[], f32[8]) parameter(0)
  j = s32[] get-tuple-element(tested), index=0
  limit = s32[] constant(3)
  ROOT more = pred[] compare(j, limit), direction=LT
}

ENTRY main {
  input = f32[8] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], f32[8]) tuple(zero, input)
  held = (s32[], f32[8]) opt-barrier(start)
  loop = (s32[], f32[8]) while(held), condition=condition, body=body
  last = f32[8] get-tuple-element(loop), index=1
  ROOT called = f32[8] call(last), to_apply=same
}
"""

COMPILED = r"""HloModule compiled, is_scheduled=true, entry_computation_layout={(bf16[16,16]{1,0})->bf16[16,16]{1,0}}

FileNames
1 "model.py"

FunctionNames
1 "step"

FileLocations
1 {file_name_id=1 function_name_id=1 line=7 end_line=7 column=4 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

%fused (p: bf16[16,16], q: s32[]) -> bf16[16,16] {
  %p = bf16[16,16]{1,0:T(8,128)(2,1)} parameter(0)
  %q = s32[] parameter(1)
  %row = bf16[1,16]{1,0} slice(%p), slice={[0:1], [0:16]}
  %e = bf16[1,16]{1,0} exponential(bf16[1,16]{1,0} %row)
  ROOT %put = bf16[16,16]{1,0} dynamic-update-slice(%p, %e, %q, /*index=3*/%q)
}

ENTRY %main (x: bf16[16,16]) -> bf16[16,16] {
  %x = bf16[16,16]{1,0} parameter(0), metadata={op_name="x" stack_frame_id=1}
  %c = s32[] constant(0)
  %gemm = (bf16[16,16]{1,0}, s8[64]{0}) custom-call(%x, %x), custom_call_target="__cublas$gemm", backend_config={"gemm_backend_config":{"beta":0,"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],"rhs_contracting_dimensions":["0"],"lhs_batch_dimensions":[],"rhs_batch_dimensions":[]}}}
  %y = bf16[16,16]{1,0} get-tuple-element(%gemm), index=0
  %move = (bf16[16,16]{1,0:S(1)}, bf16[16,16]{1,0}, u32[]) copy-start(%y)
  %cut = ((bf16[16,16]{1,0}), bf16[8,16]{1,0}, s32[]) slice-start(%y), slice={[0:8], [0:16]}
  %moved = bf16[16,16]{1,0:S(1)} copy-done(%move)
  %half = bf16[8,16]{1,0} slice-done(%cut)
  %view = bf16[128]{0} bitcast(%half)
  %kernel = bf16[16,16]{1,0} custom-call(%moved, %view), custom_call_target="tpu_custom_call", output_to_operand_aliasing={{}: (0, {})}, backend_config={"custom_call_config":{"cost_estimate":{"flops":"1000","bytes_accessed":"64"}}}
  ROOT %f = bf16[16,16]{1,0} fusion(%kernel, %c), kind=kLoop, calls=%fused, metadata={op_name="jit(f)/exp" source_file="model.py" source_line=3}
}
"""

GLOBAL = f"""HloModule global, num_partitions=4
{_ADD}
ENTRY main {{
  x = f32[8,8] parameter(0), sharding={{devices=[2,2]<=[4]}}
  w = f32[8,8] parameter(1), sharding={{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}}
  y = f32[8,8] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  flipped = f32[8,8] reverse(y), dimensions={{0}}
  rows = f32[8,8] custom-call(flipped), custom_call_target="Sharding", sharding={{devices=[4,1]<=[4]}}
  local = f32[2,8] custom-call(rows), custom_call_target="SPMDFullToShardShape", sharding={{manual}}
  summed = f32[2,8] all-reduce(local), channel_id=1, replica_groups={{{{0,1,2,3}}}},
    use_global_device_ids=true, to_apply=add
  marked = f32[2,8] custom-call(summed), custom_call_target="Sharding", sharding={{manual}}
  whole = f32[8,8] custom-call(marked), custom_call_target="SPMDShardToFullShape",
    sharding={{devices=[4,1]<=[4]}}
  zero = f32[] constant(0)
  total = f32[8] reduce(whole, zero), dimensions={{0}}, to_apply=add
  ROOT result = (f32[8], f32[8,8]) tuple(total, y), sharding={{{{replicated}}, {{devices=[1,4]<=[4]}}}}
}}
"""

SHARDY = r"""HloModule shardy, num_partitions=4, frontend_attributes={xla.sdy.meshes="{mesh = #sdy.mesh<[\"x\"=2, \"y\"=2]>}"}

xla.sdy.manual_computation_body {
  shard = f32[4,8] parameter(0)
  ROOT swapped = f32[4,8] collective-permute(shard), channel_id=1, source_target_pairs={{0,2},{2,0},{1,3},{3,1}}
}

ENTRY main {
  x = f32[8,8] parameter(0), frontend_attributes={xla.sdy.sharding="#sdy.sharding<@mesh, [{\"x\"}, {\"y\"}]>"}
  y = f32[8,8] custom-call(x), custom_call_target="Sharding", frontend_attributes={xla.sdy.sharding="#sdy.sharding_per_value<[<@mesh, [{\"y\", ?}, {}]>]>"}
  local = f32[4,8] custom-call(y), custom_call_target="xla.sdy.GlobalToLocalShape", frontend_attributes={xla.sdy.in_shardings="#sdy.sharding_per_value<[<@mesh, [{\"x\"}, {}]>]>",xla.sdy.manual_axes="#sdy<manual_axes{\"x\", \"y\"}>"}
  mapped = f32[4,8] call(local), to_apply=xla.sdy.manual_computation_body
  whole = f32[8,8] custom-call(mapped), custom_call_target="xla.sdy.LocalToGlobalShape", frontend_attributes={xla.sdy.manual_axes="#sdy<manual_axes{\"x\", \"y\"}>",xla.sdy.out_shardings="#sdy.sharding_per_value<[<@mesh, [{\"x\"}, {}]>]>"}
  flat = f32[64] reshape(whole)
  ROOT result = f32[64] custom-call(flat), custom_call_target="xla.sdy.FuncResultSharding", frontend_attributes={xla.sdy.sharding="#sdy.sharding_per_value<[<@mesh, [{\"x\"}]>]>"}
}
"""

SAMPLES = {
    "local": LOCAL,
    "collectives": COLLECTIVES,
    "control_flow": CONTROL_FLOW,
    "compiled": COMPILED,
    "global": GLOBAL,
    "shardy": SHARDY,
}
