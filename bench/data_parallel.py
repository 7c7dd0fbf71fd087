"""Time a data-parallel training step on one MPI rank and on two, with one thread each and the same whole batch."""

import argparse
import json
import statistics
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

WIDTHS = [784, 512, 512, 10]
Layers = list[tuple[jax.Array, jax.Array]]


def loss(layers: Layers, x: jax.Array, labels: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    scores = jax.nn.log_softmax(x @ layers[-1][0] + layers[-1][1])
    return -jnp.mean(jnp.sum(scores * jax.nn.one_hot(labels, WIDTHS[-1]), axis=1))


def step(layers: Layers, x: jax.Array, labels: jax.Array) -> Layers:
    gradients = jax.lax.pmean(jax.grad(loss)(layers, x, labels), "data")
    updated: Layers = jax.tree.map(lambda value, gradient: value - 0.01 * gradient, layers, gradients)
    return updated


def model(devices: int, batch: int) -> str:
    whole, split = PartitionSpec(), PartitionSpec("data")
    mesh = jax.sharding.Mesh(jax.devices()[:devices], ["data"])
    sharded = jax.shard_map(step, mesh=mesh, in_specs=(whole, split, split), out_specs=whole, check_vma=False)
    layers = [(jnp.zeros(shape), jnp.zeros(shape[1])) for shape in pairwise(WIDTHS)]
    return jax.jit(sharded).lower(layers, jnp.zeros((batch, WIDTHS[0])), jnp.zeros(batch, int)).as_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cwise")
    parser.add_argument("--batch", type=int, nargs="+", default=[256, 1024, 4096])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", 2)
    print("| Batch | One rank | Two ranks | In collectives | Speed-up |\n| --- | --- | --- | --- | --- |")
    for batch in arguments.batch:
        runs: dict[int, list[dict[str, float]]] = {1: [], 2: []}
        with tempfile.TemporaryDirectory() as folder:
            for ranks in runs:
                Path(folder, f"{ranks}.mlir").write_text(model(ranks, batch))
            for ranks in [*runs] * arguments.rounds:
                bench = [
                    arguments.cwise,
                    "bench",
                    "-q",
                    "--mpi",
                    "--threads",
                    "1",
                    "--seconds",
                    "0.7",
                    "--json",
                ]
                command = ["mpirun", "-n", str(ranks), *bench, f"{folder}/{ranks}.mlir"]
                runs[ranks].append(
                    json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
                )
        keys = [(1, "median_ms"), (2, "median_ms"), (2, "collectives_ms")]
        one, two, waiting = (statistics.median(run[key] for run in runs[ranks]) for ranks, key in keys)
        print(f"| {batch} | {one:.1f} | {two:.1f} | {waiting:.1f} | {one / two:.2f}x |")


if __name__ == "__main__":
    main()
