"""The one training loop: on any devices, seeded step by step, and able to go on from a checkpoint."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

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
class Standing:
    step: int = 0
    spent_s: float = 0.0
    error_mm: float | None = None
    best_mm: float = math.inf
    best_epoch: int = 0


class Fitting:
    def __init__(
        self, course: Trainer, seed: int, limit_s: float | None, checkpoint: Checkpoint | None
    ) -> None:
        self._course, self._seed, self._checkpoint = course, seed, checkpoint
        self._limit_s, self._schedule, self._model = (
            limit_s or math.inf,
            course.schedule,
            course.network.model,
        )
        self._epoch_steps = math.ceil(course.size / course.schedule.batch)
        self._steps = self._epoch_steps * course.schedule.epochs
        self._strategy, self._best, self._standing = strategy(), list[Array](), Standing()
        with self._strategy.scope():
            self._optimizer = keras.optimizers.Adam(1.0, beta_2=0.99 if course.schedule.anneals else 0.999)
            self._optimizer.build(self._model.trainable_variables)
        self._state = [*self._model.weights, *self._optimizer.variables]
        self._advance = tf.function(self._distributed_step)
        if checkpoint and (stored := checkpoint.read()):
            standing, state, self._best = stored
            self._standing = Standing(**standing)
            for variable, values in zip(self._state, state, strict=True):
                variable.assign(values)

    def run(self, progress: Progress) -> Standing:
        standing = self._standing
        first_step, began_s, saved_s = standing.step, time.monotonic() - standing.spent_s, standing.spent_s
        try:
            with closing(computed_ahead(self._batch, self._plan())) as batches:
                for batch in batches:
                    self._learn(batch, time.monotonic() - began_s)
                    note = f"validation error {standing.error_mm:.2f} mm" if standing.error_mm else ""
                    resumed = f"resumed at step {first_step:,}; " if first_step else ""
                    progress("Training", self._share(), 1, f"{resumed}{note}".rstrip("; "))
                    if self._share() >= 1 or self._validate():
                        break
                    if standing.spent_s - saved_s > CHECKPOINT_S:
                        saved_s = standing.spent_s
                        self._save()
        except KeyboardInterrupt:
            standing.step = int(self._optimizer.iterations.numpy())
            self._save()
            raise
        standing.error_mm = self._course.validation_error_mm()
        if self._best and not standing.error_mm < standing.best_mm:
            self._model.set_weights(self._best)
            standing.error_mm = standing.best_mm
        return standing

    def _share(self) -> float:
        return min(1, max(self._standing.step / self._steps, self._standing.spent_s / self._limit_s))

    def _plan(self) -> Iterator[tuple[int, Array]]:
        """Each step's samples follow from the seed alone, so a resumed training ends as a whole one does."""
        first, size = self._standing.step, self._schedule.batch
        for epoch in range(first // self._epoch_steps, self._schedule.epochs):
            order = np.random.default_rng([self._seed, 0, epoch]).permutation(self._course.size)
            for step, indices in enumerate(
                np.resize(order, (self._epoch_steps, size)), epoch * self._epoch_steps
            ):
                if step >= first:
                    yield step, indices

    def _batch(self, planned: tuple[int, Array]) -> tuple[Array, ...]:
        return self._course.batch(planned[1], np.random.default_rng([self._seed, 1, planned[0]]))

    def _learn(self, batch: tuple[Array, ...], spent_s: float) -> None:
        standing, rate = self._standing, self._schedule.rate
        if self._schedule.anneals:
            share = max(self._share(), 1 / (self._steps + 1))
            rate *= min(1, share / WARM_UP) * (1 + math.cos(math.pi * share)) / 2
        self._optimizer.learning_rate = rate
        # Hosts take the mean of their clocks, so that they stop and save at the same step.
        standing.spent_s, step = (
            self._advance(batch, np.array([spent_s, standing.step], float)).numpy().tolist()
        )
        if step != standing.step:
            raise CsirigError("the hosts resumed from different checkpoints; copy one of them to every host")
        standing.step += 1

    def _distributed_step(self, batch: tuple[Any, ...], clock: Any) -> Any:
        return self._strategy.reduce(
            "mean", self._strategy.run(self._replica_step, (batch, clock)), axis=None
        )

    def _replica_step(self, batch: tuple[Any, ...], clock: Any) -> Any:
        replica = tf.distribute.get_replica_context()
        if replica.num_replicas_in_sync > 1:
            own = tf.range(
                replica.replica_id_in_sync_group, self._schedule.batch, replica.num_replicas_in_sync
            )
            batch = tuple(tf.gather(part, own) for part in batch)
        variables = self._model.trainable_variables
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self._course.losses(*batch)) / self._schedule.batch
        self._optimizer.apply(tape.gradient(loss, variables), variables)
        return tf.identity(clock)

    def _validate(self) -> bool:
        """At the end of an epoch. Gives whether patience has run out."""
        standing, patience = self._standing, self._schedule.patience
        epoch, within = divmod(standing.step, self._epoch_steps)
        if within or (patience is None and epoch % math.ceil(self._schedule.epochs / VALIDATIONS)):
            return False
        standing.error_mm = self._course.validation_error_mm()
        if patience is not None and standing.error_mm < standing.best_mm:
            self._best, standing.best_mm, standing.best_epoch = (
                self._model.get_weights(),
                standing.error_mm,
                epoch,
            )
        return patience is not None and epoch - standing.best_epoch >= patience

    def _save(self) -> None:
        if self._checkpoint:
            self._checkpoint.write(asdict(self._standing), [each.numpy() for each in self._state], self._best)
