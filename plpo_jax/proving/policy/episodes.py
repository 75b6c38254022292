"""Proving as a task of several turns. In each the policy chooses a tactic, and Lean answers with goals or a failure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from lean_bridge.development.sources import Development
from lean_bridge.errors import Indescribable
from lean_bridge.goals import Goal, Goals, Step, assemble, replay
from lean_bridge.goals.authors import steps_of
from lean_bridge.goals.session import theorem_of
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.response import fenced
from plpo_jax.learner.packing import Sample
from plpo_jax.proving.policy.features import Rows
from plpo_jax.proving.policy.guiding import Menu, TacticPolicy
from plpo_jax.proving.policy.history import History
from plpo_jax.proving.policy.network import Judgement, Weights
from plpo_jax.proving.policy.situations import Observer, can_grind
from plpo_jax.proving.prover.moves import Move
from plpo_jax.proving.prover.precedents import Context
from plpo_jax.proving.prover.problems import context_of
from plpo_jax.proving.prover.stepping import Budget, Stepper, advances
from plpo_jax.proving.settings import Form
from plpo_jax.rollout.groups import Encoded, Group, Rollout, scores_of
from plpo_jax.rollout.sampler import Sampled
from plpo_jax.task import Prompt, Response, Score, Task
from plpo_jax.timing import Clock

AUTHOR_SECONDS = 30.0
"""The limit on an author's proof. It is far above what one that gave lessons takes, so that a run repeats."""


class Choice(NamedTuple):
    """One turn. Its token is the number of the chosen row."""

    rows: Rows
    """The menu, with its history."""
    left: np.ndarray
    """Which of its moves have not failed there."""
    logp: float
    entropy: float


@dataclass(frozen=True, eq=False)
class Episode(Sample):
    """A sample whose tokens are choices from menus. Lean's answers decide the menus, and have no token."""

    choices: tuple[Choice, ...] = ()


class ProofTask(Task):
    """The reward is 1 for a response that passes the five checks. One that holds no proof is never put to Lean."""

    def __init__(self, problems: Sequence[Problem], pool: LeanPool) -> None:
        self.pool, self.concurrency = pool, pool.size
        self._prompts = [Prompt(problem.id, problem.statement, problem) for problem in problems]

    def prompts(self) -> list[Prompt]:
        """One for each problem."""
        return self._prompts

    def score(self, prompt: Prompt, responses: Sequence[Response]) -> list[Score]:
        """Lean judges each distinct proof once."""
        whole = {response.text for response in responses if not response.truncated}
        verdicts = {text: self.pool.verify(prompt.data, text) for text in sorted(whole)}
        reasons = [str(verdicts[one.text].reason) if not one.truncated else "truncated" for one in responses]
        return [
            Score(float(reason == "proved"), notes={"reason": reason}, counts={f"reason/{reason}": 1})
            for reason in reasons
        ]


@dataclass
class Player:
    """The loop's collector. A group's episodes share one open problem, so Lean runs each of their steps once."""

    task: ProofTask
    form: Form
    group_size: int
    turns: int
    clock: Clock = field(default_factory=Clock)
    tokenizer: None = None
    max_prompt_tokens: int = 1

    def __post_init__(self) -> None:
        self._development = Development(self.task.pool.settings)
        self._numbers = {prompt.id: number for number, prompt in enumerate(self.task.prompts())}

    def encode(self, prompt: Prompt) -> Encoded:
        """Its one token is its number."""
        return Encoded(prompt, (self._numbers[prompt.id],))

    def start(
        self, params: Weights, prompts: Sequence[Encoded], seeds: Sequence[int], *, repair: bool
    ) -> Rollout[Group]:
        """Each group is played and scored in a thread."""
        policy, rollout = (
            TacticPolicy(self.form, params),
            Rollout[Group](len(prompts), self.task.concurrency, self.clock),
        )

        def group(job: Sampled) -> Group | None:
            with self.clock.stage("verifier"):
                return self._play(policy, prompts[job.prompt], np.random.default_rng(seeds[job.prompt]))

        rollout.feed((Sampled(number, []) for number in range(len(prompts))), group)
        return rollout

    def _play(self, policy: TacticPolicy, encoded: Encoded, rng: np.random.Generator) -> Group | None:
        (prompt, tokens), responses = encoded, []
        with self.task.pool.goals(prompt.data) as goals:
            board = Board(policy, goals, context_of(self._development, prompt.data))
            start, given = _start(goals, prompt.data, self.turns - 1, rng)
            tokens += (int(rng.integers(1 << 31)),)  # Equal choices from two starts are not one sample.
            for _ in range(self.group_size):
                chosen, choices, steps = board.play(start, self.turns, rng)
                proof = assemble(goals.root, [*given, *steps])
                text = fenced(theorem_of(prompt.data, proof or "\n".join(map(_told, steps))))
                responses.append(
                    Response(text, proof is None, sampled=Episode(tokens, chosen, choices=choices))
                )
        played = [response.sampled.response for response in responses]
        scores = all(played) and scores_of(self.task, prompt, responses, None)
        return Group(prompt, tokens, played, responses, scores) if scores else None


def _start(goals: Goals, problem: Problem, most: int, rng: np.random.Generator) -> tuple[Goal, list[Step]]:
    """A goal that the author proved in at most so many steps, and the author's steps at all the other goals.

    From the first goal of a long proof no episode would succeed, and the group would teach nothing.
    """
    rows = steps_of(goals, problem, AUTHOR_SECONDS) if problem.place else []
    steps = [step for step in replay(goals, rows, seconds=AUTHOR_SECONDS) if step and step.ran]
    if assemble(goals.root, steps) is None:
        return goals.root, []
    sizes: dict[Goal, int] = {}
    for step in reversed(steps):
        sizes[step.goal] = 1 + sum(sizes[goal] for goal in step.goals)
    near = [goal for goal, size in sizes.items() if size <= most and goal.is_proof and goal.is_closed]
    near = [goal for goal in near for _ in range(sizes[goal])] or [
        goals.root
    ]  # or the last steps would be most
    start = near[rng.integers(len(near))]
    return start, [step for step in steps if step.goal is not start]


class _Offer(NamedTuple):
    menu: Menu
    judgement: Judgement


class Board:
    """One problem's goals, with what has been found out about each."""

    def __init__(self, policy: TacticPolicy, goals: Goals, context: Context) -> None:
        self._policy, self._goals = policy, goals
        self._observer = Observer(goals, goals.root, context, has_grind=can_grind(goals))
        self._stepper = Stepper(goals, Budget(steps=1))
        self._offers: dict[Goal, _Offer | Step] = {}
        self._steps: dict[tuple[Goal, int], Step] = {}

    def play(
        self, start: Goal, turns: int, rng: np.random.Generator
    ) -> tuple[tuple[int, ...], tuple[Choice, ...], list[Step]]:
        """Always on the first open goal. A move that fails takes a turn, and one that runs is never taken back."""
        waiting, histories = [(start, _depth(start))], dict[Goal, History]()
        chosen, choices, steps = list[int](), list[Choice](), list[Step]()
        while waiting and len(chosen) < turns:
            goal, depth = waiting[-1]
            try:
                offer = self._offer(goal, depth)
            except Indescribable:  # A search would give the goal up too.
                break
            if isinstance(offer, Step):
                step, goes_on = offer, True
            else:
                history = histories.setdefault(goal, History(offer.menu.parts))
                if not history.left.any():
                    break
                number, choice = _choose(offer, history, rng)
                move = offer.menu.moves[number]
                chosen, choices = [*chosen, number], [*choices, choice]
                step, depth = self._step(goal, number, move), depth + 1
                goes_on = step.closes or bool(step.ran and move.onward and advances(step))
                history.note(number, step)
            steps.append(step)
            if goes_on:
                waiting[-1:] = [(left, depth) for left in reversed(step.goals)]
        return tuple(chosen), tuple(choices), steps

    def _offer(self, goal: Goal, depth: int) -> _Offer | Step:
        """`intro` is no choice, and takes no turn."""
        if goal not in self._offers:
            view = self._goals.view(goal)
            forced = view.introductions and self._stepper.step(
                goal, f"intro {' '.join(view.introductions)}", 1
            )
            if forced and forced.ran:
                self._offers[goal] = forced
            else:
                menu = self._policy.menu(self._observer.observe(goal, view, depth)[0])
                self._offers[goal] = _Offer(menu, self._policy.judge("moves", menu.rows))
        return self._offers[goal]

    def _step(self, goal: Goal, number: int, move: Move) -> Step:
        if (goal, number) not in self._steps:
            self._steps[goal, number] = self._stepper.hinted(goal, move.tactics, 0.05 + 2 * move.seconds)
        return self._steps[goal, number]


def _depth(goal: Goal) -> int:
    """As the search counts it, without `intro`."""
    return _depth(goal.origin.parent) + (not goal.origin.tactic.startswith("intro")) if goal.origin else 0


def _choose(offer: _Offer, history: History, rng: np.random.Generator) -> tuple[int, Choice]:
    logp = log_softmax(np.where(history.left, offer.judgement.after(history.tried), -np.inf).astype(float))
    number, chances = int(np.argmax(logp + rng.gumbel(size=len(logp)))), np.exp(logp)
    entropy = -float(chances[chances > 0] @ logp[chances > 0])
    rows = offer.menu.rows._replace(tried=history.tried)
    return number, Choice(rows, history.left.copy(), float(logp[number]), entropy)


def _told(step: Step) -> str:
    return step.tactic if step.ran else f"-- fails: {' '.join(step.tactic.split())}"
