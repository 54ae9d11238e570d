"""A sharded model in JAX: batches are split along one axis of a mesh, and weights along the other.

meshcomms-run -n 4 python on_a_mesh.py [FOLDER]    # it resumes from that folder, and saves there
"""

import meshcomms.jax  # before jax

# isort: split

import functools
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshcomms import checkpoint

STEPS = 10
LEARNING_RATE = 0.2

Weights = dict[str, jax.Array]


def make_weights() -> Weights:
    random = np.random.default_rng(0)
    return {
        "up": random.normal(0, 0.1, (32, 64)).astype("float32"),
        "down": random.normal(0, 0.1, (64, 32)).astype("float32"),
    }


def make_batch(step: int) -> jax.Array:
    return np.random.default_rng(step + 1).normal(size=(48, 32)).astype("float32")


def loss_of(weights: Weights, inputs: jax.Array) -> jax.Array:
    outputs = jax.numpy.tanh(inputs @ weights["up"]) @ weights["down"]
    return ((outputs - jax.numpy.sin(inputs)) ** 2).mean()


def train(weights: Weights, inputs: jax.Array) -> tuple[Weights, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs)
    return {name: weights[name] - LEARNING_RATE * gradients[name] for name in weights}, loss


def main(folder: Path | None) -> None:
    comm = meshcomms.jax.initialize()  # in place of jax.distributed.initialize()
    devices = np.array(jax.devices()).reshape(-1, 1 if jax.device_count() % 2 else 2)
    on_mesh = functools.partial(NamedSharding, Mesh(devices, ("data", "model")))
    shardings = {"up": on_mesh(P(None, "model")), "down": on_mesh(P("model"))}
    state = {"weights": jax.device_put(make_weights(), shardings), "step": 0}
    if folder and folder.exists():
        checkpoint.load(state, folder, comm)  # on any mesh

    train_sharded = jax.jit(train, out_shardings=(shardings, on_mesh(P())))
    for step in range(state["step"], state["step"] + STEPS):
        inputs = jax.device_put(make_batch(step), on_mesh(P("data")))
        weights, loss = train_sharded(state["weights"], inputs)
        state = {"weights": weights, "step": step + 1}
        if jax.process_index() == 0:
            print(f"step {step}: loss {loss:.6f}")
    if folder:
        checkpoint.save(state, folder, comm)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
