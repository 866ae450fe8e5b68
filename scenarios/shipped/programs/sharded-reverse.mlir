// Reverses the sequence dimension of [batch, sequence, features]. The two mesh axes trade places.
module @sharded_reverse attributes {mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=4]>
  func.func public @main(
      %x: tensor<8x8192x2048xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"b"}, {}]>}
  ) -> (tensor<8x8192x2048xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}, {}]>}) {
    %0 = stablehlo.reverse %x, dims = [1]
        {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"b"}, {"a"}, {}]>]>}
        : tensor<8x8192x2048xf32>
    return %0 : tensor<8x8192x2048xf32>
  }
}
