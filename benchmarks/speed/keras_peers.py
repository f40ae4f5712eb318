"""Keras on JAX: `Model.fit`, and a whole epoch as one XLA program."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

import jax
import keras
import numpy as np
import optax

from benchmarks.speed.case import Case, Timing, time_samples
from benchmarks.speed.keras_model import translate
from gecnn.network.assembly import Network


def _half(case: Case) -> bool:
    """On a CPU, XLA is slower in bfloat16 than in float32, even where there are instructions for it."""
    return case.half and case.gpu


def _data(case: Case) -> tuple[np.ndarray, np.ndarray]:
    assert jax.default_backend() == ("gpu" if case.gpu else "cpu"), "for a GPU, pip install 'jax[cuda13]'"
    images, labels = case.data(case.sample_steps)
    return images / np.float32(255), labels.astype(np.int32)


def fit(case: Case) -> Timing:
    images, labels = _data(case)

    def train(network: Network) -> list[float]:
        model, readings = translate(network, _half(case)), []
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=True)
        clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: readings.append(perf_counter()))
        model.fit(images, labels, case.batch, case.sample_epochs, verbose=0, callbacks=[clock])
        return readings

    return time_samples(case, train)


def scan(case: Case) -> Timing:
    images, labels = _data(case)
    data = jax.numpy.asarray(images, "bfloat16" if _half(case) else "float32"), jax.numpy.asarray(labels)
    optimiser, rng = optax.adam(1e-3), np.random.default_rng(0)
    jax.block_until_ready(data)
    # On a CPU, XLA's convolutions are many times slower inside a loop, which only unroll=0 leaves out.
    length, unroll = (case.sample_steps, 1) if case.gpu else (1, 0)

    def train(network: Network) -> Iterator[float]:
        model = translate(network, _half(case))

        def loss(weights, others, images, labels):
            logits, others = model.stateless_call(weights, others, images, training=True)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits.astype("float32"), labels)
            return losses.mean(), others

        @partial(jax.jit, donate_argnums=0)
        def steps(state, order, images, labels):
            def step(state, picked):
                weights, others, moments = state
                gradient, others = jax.grad(loss, has_aux=True)(
                    weights, others, images[picked], labels[picked]
                )
                updates, moments = optimiser.update(gradient, moments)
                return (optax.apply_updates(weights, updates), others, moments), None

            return jax.lax.scan(step, state, order, unroll=unroll)[0]

        weights = [variable.value for variable in model.trainable_variables]
        state = (
            weights,
            [variable.value for variable in model.non_trainable_variables],
            optimiser.init(weights),
        )
        for _ in range(case.sample_epochs):
            for order in rng.permutation(len(labels)).reshape(-1, length, case.batch):
                state = steps(state, order, *data)
            jax.block_until_ready(state)
            yield perf_counter()

    return time_samples(case, train)
