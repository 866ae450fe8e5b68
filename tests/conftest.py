import os

# JAX is the oracle for values: it must see eight CPU devices, and look for nothing else.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
