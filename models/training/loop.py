"""The one training loop: on any devices, seeded step by step, and able to go on from a checkpoint.

Keras' own `fit` would not do: a training resumed by it differs from an unbroken one, and its hosts cannot
agree on when a time limit has run out.
"""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...common import clock
from ...common.ahead import computed_ahead
from ...common.arrays import Array
from ...common.errors import CsirigError
from ..core.backend import keras, strategy, tf
from ..core.protocols import Trainer
from ..core.sample_pool import Progress
from .checkpoints import Checkpoint

CHECKPOINT_S = 30
WARM_UP = 0.02  # of the training
VALIDATIONS = 20  # at most, unless training may stop early


@dataclass
class LoopState:
    step: int = 0
    spent_s: float = 0.0
    error_mm: float | None = None
    best_mm: float = math.inf
    best_epoch: int = 0


class TrainingLoop:
    def __init__(
        self, trainer: Trainer, seed: int, limit_s: float | None, checkpoint: Checkpoint | None
    ) -> None:
        self._trainer, self._seed, self._checkpoint = trainer, seed, checkpoint
        self._limit_s, self._schedule, self._model = (
            limit_s or math.inf,
            trainer.schedule,
            trainer.model,
        )
        self._epoch_steps = math.ceil(trainer.size / trainer.schedule.batch)
        self._steps = self._epoch_steps * trainer.schedule.epochs
        self._strategy, self._best, self._state = strategy(), list[Array](), LoopState()
        with self._strategy.scope():
            self._optimizer = keras.optimizers.Adam(1.0, beta_2=0.99 if trainer.schedule.anneals else 0.999)
            self._optimizer.build(self._model.trainable_variables)
        self._variables = [*self._model.weights, *self._optimizer.variables]
        self._advance = tf.function(self._distributed_step)
        if checkpoint and (stored := checkpoint.read()):
            state, values_of, self._best = stored
            self._state = LoopState(**state)
            for variable, values in zip(self._variables, values_of, strict=True):
                variable.assign(values)

    def run(self, progress: Progress) -> LoopState:
        state = self._state
        first_step, began_s, saved_s = state.step, clock.monotonic() - state.spent_s, state.spent_s
        try:
            with closing(computed_ahead(self._batch, self._plan())) as batches:
                for batch in batches:
                    self._learn(batch, clock.monotonic() - began_s)
                    note = f"validation error {state.error_mm:.2f} mm" if state.error_mm else ""
                    resumed = f"resumed at step {first_step:,}; " if first_step else ""
                    progress("Training", self._share(), 1, f"{resumed}{note}".rstrip("; "))
                    if self._share() >= 1 or self._validate():
                        break
                    if state.spent_s - saved_s > CHECKPOINT_S:
                        saved_s = state.spent_s
                        self._save()
        except KeyboardInterrupt:
            state.step = int(self._optimizer.iterations.numpy())
            self._save()
            raise
        state.error_mm = self._trainer.validation_error_mm()
        if self._best and not state.error_mm < state.best_mm:
            self._model.set_weights(self._best)
            state.error_mm = state.best_mm
        return state

    def _share(self) -> float:
        return min(1, max(self._state.step / self._steps, self._state.spent_s / self._limit_s))

    def _plan(self) -> Iterator[tuple[int, Array]]:
        """Each step's samples follow from the seed alone, so a resumed training ends as a whole one does."""
        first, size = self._state.step, self._schedule.batch
        for epoch in range(first // self._epoch_steps, self._schedule.epochs):
            order = np.random.default_rng([self._seed, 0, epoch]).permutation(self._trainer.size)
            for step, indices in enumerate(
                np.resize(order, (self._epoch_steps, size)), epoch * self._epoch_steps
            ):
                if step >= first:
                    yield step, indices

    def _batch(self, planned: tuple[int, Array]) -> tuple[Array, ...]:
        return self._trainer.batch(planned[1], np.random.default_rng([self._seed, 1, planned[0]]))

    def _learn(self, batch: tuple[Array, ...], spent_s: float) -> None:
        state, rate = self._state, self._schedule.rate
        if self._schedule.anneals:
            share = max(self._share(), 1 / (self._steps + 1))
            rate *= min(1, share / WARM_UP) * (1 + math.cos(math.pi * share)) / 2
        self._optimizer.learning_rate = rate
        # Hosts take the mean of their clocks, so that they stop and save at the same step.
        state.spent_s, step = self._advance(batch, np.array([spent_s, state.step], float)).numpy().tolist()
        if step != state.step:
            raise CsirigError("the hosts resumed from different checkpoints; copy one of them to every host")
        state.step += 1

    def _distributed_step(self, batch: tuple[Any, ...], timing: Any) -> Any:
        return self._strategy.reduce(
            "mean", self._strategy.run(self._replica_step, (batch, timing)), axis=None
        )

    def _replica_step(self, batch: tuple[Any, ...], timing: Any) -> Any:
        replica = tf.distribute.get_replica_context()
        if replica.num_replicas_in_sync > 1:
            own = tf.range(
                replica.replica_id_in_sync_group, self._schedule.batch, replica.num_replicas_in_sync
            )
            batch = tuple(tf.gather(part, own) for part in batch)
        variables = self._model.trainable_variables
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self._trainer.losses(*batch)) / self._schedule.batch
        self._optimizer.apply(tape.gradient(loss, variables), variables)
        return tf.identity(timing)

    def _validate(self) -> bool:
        """At the end of an epoch. Gives whether patience has run out."""
        state, patience = self._state, self._schedule.patience
        epoch, within = divmod(state.step, self._epoch_steps)
        if within or (patience is None and epoch % math.ceil(self._schedule.epochs / VALIDATIONS)):
            return False
        state.error_mm = self._trainer.validation_error_mm()
        if patience is not None and state.error_mm < state.best_mm:
            self._best, state.best_mm, state.best_epoch = (
                self._model.get_weights(),
                state.error_mm,
                epoch,
            )
        return patience is not None and epoch - state.best_epoch >= patience

    def _save(self) -> None:
        if self._checkpoint:
            self._checkpoint.write(
                asdict(self._state), [each.numpy() for each in self._variables], self._best
            )
