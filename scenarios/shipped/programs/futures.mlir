module @jit_futures attributes {mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["x"=8]> {stablehlo.mesh = {axes = [{name = "x", size = 8 : i64}]}}
  func.func public @main(%arg0: tensor<16384x4096xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %arg1: tensor<4096x4096xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> (tensor<16384x4096xbf16> {jax.result_info = "result[0]"}, tensor<16384x4096xbf16> {jax.result_info = "result[1]"}) {
    %0:2 = sdy.manual_computation(%arg0, %arg1) in_shardings=[<@mesh, [{"x"}, {}]>, <@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{"x"}, {}]>, <@mesh, [{"x"}, {}]>] manual_axes={"x"} (%arg2: tensor<2048x4096xbf16>, %arg3: tensor<512x4096xbf16>) {
      %1 = "stablehlo.async_start"(%arg3) ({
      ^bb0(%arg4: tensor<512x4096xbf16>):
        %16 = "stablehlo.all_gather"(%arg4) <{all_gather_dim = 0 : i64, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = dense<[[0, 1, 2, 3, 4, 5, 6, 7]]> : tensor<1x8xi64>, use_global_device_ids}> : (tensor<512x4096xbf16>) -> tensor<4096x4096xbf16>
        stablehlo.return %16 : tensor<4096x4096xbf16>
      }) : (tensor<512x4096xbf16>) -> !stablehlo.future<tensor<4096x4096xbf16>>
      %2 = "stablehlo.async_start"(%arg2) ({
      ^bb0(%arg4: tensor<2048x4096xbf16>):
        %16 = "stablehlo.collective_permute"(%arg4) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, source_target_pairs = dense<[[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [5, 6], [6, 7], [7, 0]]> : tensor<8x2xi64>}> : (tensor<2048x4096xbf16>) -> tensor<2048x4096xbf16>
        stablehlo.return %16 : tensor<2048x4096xbf16>
      }) : (tensor<2048x4096xbf16>) -> !stablehlo.future<tensor<2048x4096xbf16>>
      %3 = stablehlo.transpose %arg2, dims = [1, 0] : (tensor<2048x4096xbf16>) -> tensor<4096x2048xbf16>
      %4 = stablehlo.dot_general %arg2, %3, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2048x4096xbf16>, tensor<4096x2048xbf16>) -> tensor<2048x2048xbf16>
      %5 = stablehlo.tanh %4 : tensor<2048x2048xbf16>
      %6 = stablehlo.dot_general %5, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2048x2048xbf16>, tensor<2048x4096xbf16>) -> tensor<2048x4096xbf16>
      %7 = "stablehlo.async_done"(%1) : (!stablehlo.future<tensor<4096x4096xbf16>>) -> tensor<4096x4096xbf16>
      %8 = stablehlo.dot_general %6, %7, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2048x4096xbf16>, tensor<4096x4096xbf16>) -> tensor<2048x4096xbf16>
      %9 = "stablehlo.async_start"(%8) ({
      ^bb0(%arg4: tensor<2048x4096xbf16>):
        %16 = "stablehlo.all_reduce"(%arg4) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = dense<[[0, 1, 2, 3, 4, 5, 6, 7]]> : tensor<1x8xi64>, use_global_device_ids}> ({
        ^bb0(%arg5: tensor<bf16>, %arg6: tensor<bf16>):
          %17 = stablehlo.add %arg5, %arg6 : tensor<bf16>
          stablehlo.return %17 : tensor<bf16>
        }) : (tensor<2048x4096xbf16>) -> tensor<2048x4096xbf16>
        stablehlo.return %16 : tensor<2048x4096xbf16>
      }) : (tensor<2048x4096xbf16>) -> !stablehlo.future<tensor<2048x4096xbf16>>
      %10 = "stablehlo.async_done"(%2) : (!stablehlo.future<tensor<2048x4096xbf16>>) -> tensor<2048x4096xbf16>
      %11 = stablehlo.transpose %8, dims = [1, 0] : (tensor<2048x4096xbf16>) -> tensor<4096x2048xbf16>
      %12 = stablehlo.dot_general %10, %11, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2048x4096xbf16>, tensor<4096x2048xbf16>) -> tensor<2048x2048xbf16>
      %13 = stablehlo.tanh %12 : tensor<2048x2048xbf16>
      %14 = stablehlo.dot_general %13, %8, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2048x2048xbf16>, tensor<2048x4096xbf16>) -> tensor<2048x4096xbf16>
      %15 = "stablehlo.async_done"(%9) : (!stablehlo.future<tensor<2048x4096xbf16>>) -> tensor<2048x4096xbf16>
      sdy.return %15, %14 : tensor<2048x4096xbf16>, tensor<2048x4096xbf16>
    } : (tensor<16384x4096xbf16>, tensor<4096x4096xbf16>) -> (tensor<16384x4096xbf16>, tensor<16384x4096xbf16>)
    return %0#0, %0#1 : tensor<16384x4096xbf16>, tensor<16384x4096xbf16>
  }
}
