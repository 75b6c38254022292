"""The weights in training, and the two things done with them: measuring samples and learning from them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plpo_jax import losses
from plpo_jax.errors import RunStopped
from plpo_jax.learner import packing
from plpo_jax.learner.packing import MicroBatch, Sample
from plpo_jax.learner.steps import State, Statistics, Steps
from plpo_jax.models import lora, sharding
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.weights import Params


class Measured(NamedTuple):
    """One value for each token of a response."""

    logp: np.ndarray
    entropy: np.ndarray


Seen = dict[tuple[Any, ...], Measured]
"""The old policy's measurements, by `Sample.text`."""


class Learner:
    """Holds the trained weights and the optimiser's state, and updates them on minibatches of samples.

    Args:
        steps: The compiled programs, which fix the policy, the loss and the optimiser.
        model: Where training starts. It is also the reference of a KL term, and the base of LoRA adapters.
        seed: For the adapters' initial values.
        state: A checkpoint's state, to go on from in place of the model's weights.
    """

    def __init__(self, steps: Steps, model: Model, *, seed: int = 0, state: State | None = None) -> None:
        self.steps = steps
        mesh, rank = steps.policy.mesh, steps.settings.lora_rank
        self.base = model.load(mesh, steps.policy.decoder.dtype) if steps.keeps_base else None
        if state is None and rank:
            layout = steps.state_layout.trained
            state = steps.start(
                jax.jit(lambda: lora.initialise(model.config, rank, seed), out_shardings=layout)()
            )
        self.state: State = state or steps.start(model.load(mesh))
        self.previous: Params | None = None
        """A copy of the trained weights that `remember` took. While there is one, it is the old policy."""

    def remember(self) -> None:
        """Makes the current policy the old one, until the next call."""
        self.previous = None  # frees the last copy first
        self.previous = jax.tree.map(jnp.copy, self.state.trained)

    def weights(self, *, old: bool = False) -> Params:
        """The current or the old policy's weights, for a sampler, `measure` or `hugging_face.export`.

        They are valid until the next update, which reuses their memory. In bfloat16 they carry any LoRA
        adapters beside the base's matrices, since merging would round most of the update away.
        """
        if self.base and self.steps.settings.lora_rank:
            return lora.combine(self.base, self._trained(old), self.steps.settings.lora_scale)
        return self._trained(old)

    def affects_gradient(self, sample: Sample) -> bool:
        """False only if leaving the sample out of an update is known to change nothing."""
        loss = self.steps.loss
        return sample.weight != 0 and (
            sample.advantage != 0 or loss.kl_weight != 0 or not loss.needs_advantage
        )

    def measure(
        self, samples: Sequence[Sample], *, old: bool = False, reference: bool = False
    ) -> list[Measured]:
        """Log-probs and entropies under the current policy, the old one or the reference."""
        variables = (
            {"params": self.base} if reference else self.steps.variables(self._trained(old), self.base)
        )
        return measure(self.steps, variables, samples)

    def freeze(
        self, samples: Sequence[Sample], *, also: Sequence[Sample] = (), first: int = 0
    ) -> tuple[list[Sample], Seen]:
        """Gives `samples` the old policy's log-probs. Measures `also` under it in the same pass.

        The `first` samples are those of the next update. If the old policy is the current one they need no
        pass, and that update measures them.
        """
        trained = [sample for sample in samples if self.affects_gradient(sample)]
        spared = set(samples[: first if self.previous is None else 0]).intersection(trained)
        later, free = [sample for sample in trained if sample not in spared], {s.text for s in spared}
        wanted = {s.text: s for s in also if s.text not in free} | {s.text: s for s in later}
        seen = dict(zip(wanted, self.measure(list(wanted.values()), old=True), strict=True))
        frozen = {s: replace(s, old_logp=None if s in spared else seen[s.text].logp) for s in trained}
        if self.steps.loss.kl_weight:
            for sample, reference in zip(trained, self.measure(trained, reference=True), strict=True):
                frozen[sample] = replace(frozen[sample], ref_logp=reference.logp)
        return [frozen.get(s, s) for s in samples], seen

    def gradient(self, minibatch: Sequence[Sample], seen: Seen | None = None) -> tuple[Params, Statistics]:
        """The minibatch's gradient and summed statistics, however it is split and whatever is skipped.

        Adds to `seen` the samples that have no `old_logp`.
        """
        lengths = np.array([len(sample.response) for sample in minibatch])
        loss = self.steps.loss
        denominators = np.array([losses.denominator(f, lengths) for f in (loss.function, loss.kl)], "f")
        trained = [sample for sample in minibatch if self.affects_gradient(sample)]
        total, parts = self.steps.zeros(), []
        for order, batch in _batches(self.steps, trained):
            total, statistics, measured = self.steps.accumulate(
                total, self.state.trained, self.base, batch, denominators
            )
            parts.append((order, statistics, None if seen is None else measured))
        sums: Any = Counter(loss=0)
        for order, statistics, measured in jax.device_get(parts):
            sums.update({name: float(value) for name, value in statistics.items()})
            if seen is not None:
                unpacked = _unpack(trained, order, measured).items()
                seen.update({trained[i].text: one for i, one in unpacked if trained[i].old_logp is None})
        return total, dict(sums)

    def update(self, minibatch: Sequence[Sample], seen: Seen | None = None) -> Statistics:
        """One optimiser step. Its statistics add up over steps: divide the loss, norm and rate by `updates`."""
        gradient, statistics = self.gradient(minibatch, seen)
        if self.steps.settings.decay_steps:
            statistics["learning_rate"] = float(self.steps.next_rate(self.state))
        self.state, norm = self.steps.apply(self.state, gradient)
        if np.isfinite(norm):
            return statistics | {"updates": 1, "gradient_norm": float(norm)}
        if (streak := int(self.state.nonfinite)) >= self.steps.settings.max_nonfinite:
            raise RunStopped(
                f"{streak} gradients in a row were not finite. None was applied, and any checkpoint is intact. "
                "Check the loss and the rewards, or try --dtype float32"
            )
        return {"nonfinite_updates": 1}

    def _trained(self, old: bool) -> Params:
        return self.previous if old and self.previous is not None else self.state.trained


def measure(steps: Steps, variables: Any, samples: Sequence[Sample]) -> list[Measured]:
    """Each sample's log-probs and entropies, in order. `variables` is `{"params": weights}`."""
    results: dict[int, Measured] = {}
    for order, batch in _batches(steps, samples):
        results |= _unpack(samples, order, steps.measure(variables, batch))
    return [results[index] for index in range(len(samples))]


def _unpack(samples: Sequence[Sample], order: list[int], padded: Any) -> dict[int, Measured]:
    logp, entropy = jax.device_get(padded)
    lengths = {index: len(samples[index].response) for index in order}
    return {
        index: Measured(logp[row, :length].copy(), entropy[row, :length].copy())
        for row, (index, length) in enumerate(lengths.items())
    }


def _batches(steps: Steps, samples: Sequence[Sample]) -> Iterator[tuple[list[int], MicroBatch]]:
    for order, batch in packing.pack(samples, steps.shape, steps.shorter):
        yield order, sharding.place(batch, steps.batch_layout)
