import inspect

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

import hlosim


def test_an_op_inside_a_function_that_jax_shares_gets_the_line_of_its_call():
    def masked(x, keep):
        return jnp.where(keep, x, 0)

    rows = NamedSharding(jax.make_mesh((8,), ("data",)), PartitionSpec("data"))
    arrays = [jax.ShapeDtypeStruct((4096, 4096), t, sharding=rows) for t in (jnp.float32, bool)]
    events = hlosim.simulate(jax.jit(masked).lower(*arrays)).events
    line = inspect.getsourcelines(masked)[1] + 1
    assert list(events.source.str.endswith(f"test_source_lines.py:{line}").unique()) == [True]
