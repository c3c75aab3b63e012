import jax
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 2)

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
