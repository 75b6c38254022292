"""The in-process sampler. `paged` does the work, and `lockstep` is its plain form."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from plpo_base import require
from plpo_jax.models.policy import Policy
from plpo_jax.models.tokenizer import Tokens
from plpo_jax.models.weights import Params
from plpo_jax.rollout.lockstep import LockstepSampler
from plpo_jax.rollout.paged import sizes
from plpo_jax.rollout.paged.branches import Group
from plpo_jax.rollout.paged.drafts import Drafter, Earlier
from plpo_jax.rollout.paged.programs import Programs
from plpo_jax.rollout.paged.session import Session
from plpo_jax.rollout.sampler import Sampled, Truncation


@dataclass
class _Kept:
    """What lasts between the turns of episodes."""

    wanted: bool = False
    params: Params | None = None
    session: Session | None = None


class JaxSampler(LockstepSampler):
    """Samples groups of responses in this process, on the policy's devices.

    Args:
        policy: The model's shape, temperature, limits and devices, from `make_policy`.
        stop_ids: The tokens that end a response.
        group_size: Responses to each prompt.
        batch: About how many responses each device decodes together.
        most: The most prompts that a call is expected to have. No room is set aside beyond this.
        top_p: Draw from the fewest of the likeliest tokens that together have this probability.
        top_k: Draw from this many of the likeliest tokens, or with 0 from all. It applies after the
            temperature and before `top_p`. Both are for evaluation: in training they would bias the gradient.
        lockstep: Decode fixed batches, one token a row, in a loop that stays on the devices. The samples are the same.
        beside: A sampler that differs only in its sizes. The two share their programs, and what `conversing` keeps.
    """

    def __init__(
        self,
        policy: Policy,
        stop_ids: tuple[int, ...],
        *,
        group_size: int,
        batch: int,
        most: int,
        top_p: float = 1.0,
        top_k: int = 0,
        lockstep: bool = False,
        beside: "JaxSampler | None" = None,
    ) -> None:
        super().__init__(
            policy, stop_ids, group_size=group_size, batch=batch, most=most, top_p=top_p, top_k=top_k
        )
        self.lockstep, self._stop_ids, self._group_size = lockstep, stop_ids, group_size
        self.programs: Programs = beside.programs if beside else Programs(policy, Truncation(top_p, top_k))
        self._kept: _Kept = beside._kept if beside else _Kept()
        groups = min(max(1, batch // group_size), -(-most // self.programs.devices))
        self.shapes = sizes.choose(policy, groups, group_size)
        """Of its passes and its pool."""
        self.earlier = Earlier()
        """Responses to draft from. It only reads them; the training loop adds to them."""
        self.counts = Counter[str]()
        """The last call's work, as in `Session`."""

    def sample(
        self,
        params: Params,
        prompts: Sequence[Tokens],
        seeds: Sequence[int],
        budgets: Sequence[Sequence[int]] | None = None,
    ) -> Iterator[Sampled]:
        """Gives each prompt's group of responses as soon as it is ready, so not in the prompts' order.

        Args:
            params: The weights, from `Model.load` or `Learner.weights`.
            prompts: Each prompt's token ids, within the policy's limit.
            seeds: One for each prompt. Up to rounding, a response depends only on its prompt, its seed and its
                place in the group.
            budgets: `[prompts, group_size]` limits of each response's own, at most the policy's.

        Yields:
            A prompt's index and its responses. Each includes its end token, unless its limit came first.
        """
        require(all(map(len, prompts)), "a prompt must have at least one token")
        if self.lockstep:
            yield from super().sample(params, prompts, seeds, budgets)
            return
        groups = []
        for i, prompt in enumerate(map(tuple, prompts)):
            own = (
                [min(int(n), self._time) for n in budgets[i]] if budgets else [self._time] * self._group_size
            )
            groups.append(Group(i, prompt, int(seeds[i]), own, Drafter(prompt, self.earlier.of(prompt))))
        session, kept = self._session(params), self._kept
        self.counts = session.counts = Counter()
        for group in session.run(groups):
            yield Sampled(group.index, [group.responses[i] for i in range(self._group_size)])
        if kept.wanted:  # only now, since a call that is abandoned leaves groups behind
            kept.params, kept.session = params, session

    @contextmanager
    def conversing(self) -> Iterator[None]:
        """Within this, a prompt that goes on from an earlier response with the same weights is not read again."""
        self._kept.wanted = True
        try:
            yield
        finally:
            self._kept.wanted, self._kept.params, self._kept.session = False, None, None

    def _session(self, params: Params) -> Session:
        kept = self._kept
        session, kept.session = kept.session if kept.params is params else None, None
        if session:
            session.use(replace(self.shapes, pools=max(self.shapes.pools, session.sizes.pools, key=max)))
        return session or Session(
            self.programs, self.unstack(params), self.shapes, self._stop_ids, keep=kept.wanted
        )
