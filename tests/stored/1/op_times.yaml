op_times: {product: 30 ms}
