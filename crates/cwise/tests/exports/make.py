"""Writes the JAX exports that the tests read. They were made with JAX 0.12.1."""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_traceback_in_locations_limit", 0)
HERE = Path(__file__).parent


def scaled(x: jax.Array, unused: jax.Array, y: jax.Array) -> jax.Array:
    step = jax.lax.platform_dependent(cpu=lambda: 1.0, default=lambda: 100.0)
    return x * y + step * jnp.arange(x.shape[0])


def plus_total(x: jax.Array) -> jax.Array:
    return jax.lax.psum(x, "d") + x


def main() -> None:
    row = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    unused = jax.ShapeDtypeStruct((2,), jnp.int32)
    exported = jax.export.export(jax.jit(scaled), platforms=["tpu", "cpu"])
    (HERE / "scaled.jaxexport").write_bytes(exported(row, unused, row).serialize())
    mesh = jax.sharding.Mesh(jax.devices(), ("d",))
    sharded = jax.shard_map(plus_total, mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    module = jax.export.export(jax.jit(sharded))(jnp.zeros(4)).mlir_module_serialized
    (HERE / "sharded.mlirbc").write_bytes(module)


if __name__ == "__main__":
    main()
