"""JAX and Keras train on batches. Each has a process of its own, since JAX's threads would stay in this."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

STEP = """
import multiprocessing
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import atdata

@atdata.packable
class Sentence:
    ids: Annotated[NDArray, atdata.Pad(0, multiple=128)]
    about: dict[str, float]

random = np.random.default_rng(0)
lists = [random.integers(1, 4, n, np.int32) for n in random.integers(1, 512, 2000)]
ds = atdata.write_dataset((Sentence(ids, {"mean": ids.mean()}) for ids in lists), "sentences")["train"]
traced = []

@jax.jit
def step(weights, batch):
    traced.append(batch["ids"].shape)

    def loss(weights):
        used = batch["ids"] > 0
        return jnp.mean(((weights[batch["ids"]] * used).sum(1) / used.sum(1) - batch["about"]["mean"]) ** 2)

    return weights - jax.grad(loss)(weights)

def trained(workers):
    weights, kept = jnp.zeros(4), []
    for batch in ds.shuffled(atdata.Budget("ids", 2048), seed=0, num_workers=workers):
        weights = step(weights, batch.to_numpy())
        kept.append(jax.device_put(batch.ids))  # On a CPU it may share the batch's memory.
    assert sum(int(ids.sum()) for ids in map(np.asarray, kept)) == sum(ids.sum() for ids in lists)
    return np.asarray(weights)

weights = trained(0)
assert np.abs(weights[1:] - [1, 2, 3]).max() < 0.5, weights
assert len(traced) <= 5 and all(rows * width <= 2048 and width % 128 == 0 for rows, width in traced), traced
multiprocessing.set_start_method("spawn")
assert np.array_equal(trained(2), weights)
[mapped] = ds[:8].map(lambda row: row).ordered(8, num_workers=1)  # A function takes a process.
assert np.array_equal(step(weights, mapped.to_numpy()), step(weights, next(ds.ordered(8)).to_numpy()))
"""

FIT = """
import itertools

import keras
import numpy as np

import atdata

random = np.random.default_rng(0)
rows = [{"x": x, "y": float(x.sum())} for x in random.random((70, 3), np.float32)]
ds = atdata.write_dataset(rows, "rows", overwrite=True)["train"]
STEPS, EPOCHS = len(ds) // 8, 3

def batches(done):
    for epoch in itertools.count(done // STEPS):
        stream = ds.shuffled(8, seed=0, epoch=epoch, drop_last=True)
        stream.skip(max(done - epoch * STEPS, 0))
        for batch in stream:
            arrays = batch.to_numpy()
            yield arrays["x"], arrays["y"]

def new_model():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    return model

def fit(model, **options):
    while (done := int(model.optimizer.iterations)) < EPOCHS * STEPS:
        epoch, steps = done // STEPS, STEPS - done % STEPS
        model.fit(
            batches(done), initial_epoch=epoch, epochs=EPOCHS if steps == STEPS else epoch + 1,
            steps_per_epoch=steps, shuffle=False, verbose=0, **options,
        )
    return model.get_weights()[0]

by_hand = new_model()
for x, y in itertools.islice(batches(0), EPOCHS * STEPS):
    by_hand.train_on_batch(x, y)
whole = fit(new_model())
assert np.allclose(whole, by_hand.get_weights()[0], atol=1e-6)
assert not np.allclose(whole, new_model().get_weights()[0], atol=0.1)

class Crash(keras.callbacks.Callback):
    def on_train_batch_begin(self, step, logs=None):
        self.steps = getattr(self, "steps", 0) + 1
        if self.steps == 14:
            raise KeyboardInterrupt

try:
    fit(new_model(), callbacks=[keras.callbacks.ModelCheckpoint("model.keras", save_freq=11), Crash()])
except KeyboardInterrupt:
    resumed = keras.models.load_model("model.keras")
assert int(resumed.optimizer.iterations) == 11
assert np.array_equal(fit(resumed), whole)
"""


def run(program, folder, **environment):
    (folder / "program.py").write_text(program)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", **environment}
    done = subprocess.run([sys.executable, "program.py"], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def test_a_jitted_step_learns_and_is_compiled_for_few_shapes(tmp_path):
    assert "fork" not in run(STEP, tmp_path)


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras_resumes_in_the_middle_of_an_epoch_to_the_same_weights(tmp_path, backend):
    run(FIT, tmp_path, KERAS_BACKEND=backend)
