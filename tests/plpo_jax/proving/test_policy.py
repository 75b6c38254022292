"""The policy that guides the search: its menus, its episodes and its gradient, with real Lean."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lean_bridge import Problem, Reason
from lean_bridge.development.sources import Development
from lean_bridge.goals import Step
from lean_bridge.response import fenced
from plpo_jax import advantages
from plpo_jax.proving.policy import network
from plpo_jax.proving.policy.episodes import Player, ProofTask
from plpo_jax.proving.policy.guiding import Blend, TacticPolicy
from plpo_jax.proving.policy.history import PENALTIES, History, Parts
from plpo_jax.proving.policy.learning import ChoiceLearner
from plpo_jax.proving.policy.lessons import Lesson
from plpo_jax.proving.policy.menus import menu
from plpo_jax.proving.policy.situations import Observer, Situation, family_of
from plpo_jax.proving.prover.moves import Move, Moves
from plpo_jax.proving.prover.problems import context_of, search_for
from plpo_jax.proving.prover.stepping import Budget
from plpo_jax.proving.settings import Practising
from plpo_jax.task import Response

HEADER = (
    "opaque glow : Nat → Nat := id\n"
    "@[irreducible] def Shiny (n : Nat) : Prop := n = n\n"
    "theorem shiny_glow (n : Nat) : Shiny (glow n) := by unfold Shiny; rfl\n"
    "theorem glow_zero (n : Nat) : glow (n + 0) = glow n := rfl\n"
)
SHINY = Problem("shiny", HEADER, "theorem shiny (a : Nat) (_ : 0 < a) : Shiny (glow (a + 0)) := by")
BOTH = Problem("both", "", "theorem both (a b : Nat) (h : a < b) : a ≠ b ∧ ∀ c, b < c → a + 1 < c := by")


def shaken(form):
    """A policy none of whose weights is zero."""
    rng = np.random.default_rng(0)
    noisy = jax.tree.map(lambda w: w + rng.normal(0, 0.02, w.shape).astype("f"), network.initialise(form, 0))
    return TacticPolicy(form, noisy)


@pytest.fixture(scope="module")
def situation(pool):
    with pool.goals(SHINY) as goals:
        observer = Observer(goals, goals.root, context_of(Development(pool.settings), SHINY))
        return observer.observe(goals.root, goals.view(goals.root), 0)[0]


def test_a_menu_names_lemmas_that_no_training_saw_and_only_where_they_match(situation):
    chances = [
        0.9 if "glow" in one.word or one.kind == "hypothesis" else 0.01 for one in situation.candidates
    ]
    tactics = [move.tactics for move in menu(situation, chances)]
    assert len(set(tactics)) == len(tactics)
    assert {"apply shiny_glow", "rw [glow_zero]"} <= set(tactics)
    assert "simp [← shiny_glow]" not in tactics
    hidden = next(one.word for one in situation.candidates if one.kind == "hypothesis")
    assert f"expose_names\nsimp at {hidden}" in tactics
    assert not any("grind" in move.tactics for move in menu(replace(situation, has_grind=False), chances))


def test_a_situation_is_the_same_after_it_was_stored(situation):
    assert Situation.from_row(json.loads(json.dumps(situation.row()))) == situation


@pytest.mark.parametrize(
    ("step", "cites", "agrees", "differs"),
    [
        ("rw [glow_zero, x]", ["glow_zero"], "rw [glow_zero]", "rw [← glow_zero]"),
        ("rw [glow_zero] at *", ["glow_zero"], "rw [glow_zero] at *", "rw [glow_zero]"),
        ("exact (A.shiny_glow _)", ["shiny_glow"], "apply shiny_glow", "apply glow_zero"),
        ("simp only [glow_zero]", ["glow_zero"], "simp [glow_zero]", "simp [shiny_glow]"),
        ("obtain ⟨x, y⟩ := a", [], "cases a", "induction a"),
        ("induction a with\n| zero => ?_\n| succ n ih => ?_", [], "induction a generalizing b", "cases a"),
    ],
)
def test_which_tactics_agree_with_an_authors(situation, step, cites, agrees, differs):
    lesson = Lesson("shiny", situation, step, cites, [], [])
    right, wrong = lesson.move_targets([Move(agrees, 1, 1), Move(differs, 1, 1)])
    assert right > 0.5 and wrong == 0
    cited = [
        one.word for one, target in zip(situation.candidates, lesson.fact_targets(), strict=True) if target
    ]
    assert cited == cites


@pytest.mark.parametrize("form", ["linear", "network", "set"])
def test_padding_changes_no_score_and_an_untrained_policy_keeps_the_guesses(situation, form):
    policy = shaken(form)
    rows = policy.menu(situation).rows
    plain = network.scores(form, policy.weights["moves"], rows)
    np.testing.assert_allclose(policy.scores("moves", rows), plain, atol=1e-5)
    assert not np.allclose(plain, rows.guess, atol=1e-3)
    np.testing.assert_array_equal(
        TacticPolicy(form, network.initialise(form, 0)).scores("moves", rows), rows.guess
    )


@pytest.fixture(scope="module")
def played(pool):
    policy, task = shaken("set"), ProofTask([BOTH], pool)
    player = Player(task, policy.form, group_size=8, turns=4)

    def play(seed):
        return player.start(policy.weights, [player.encode(task.prompts()[0])], [seed], repair=True).result()[
            0
        ]

    return policy, play(0), play


def test_episodes_repeat_and_only_a_verdict_rewards_them(pool, played):
    _, group, play = played
    assert play(0).response_tokens == group.response_tokens != play(1).response_tokens
    assert {score.reward for score in group.scores} == {0, 1}
    for response, score in zip(group.responses, group.scores, strict=True):
        assert score.solved == pool.verify(BOTH, response.text).proved
        assert score.solved or len(response.sampled.choices) == 4
    endless = f"{BOTH.statement}\n  let rec go (n : Nat) : False := go n\n  exact (go 0).elim"
    (score,) = ProofTask([BOTH], pool).score(group.prompt, [Response(fenced(endless))])
    assert score.reward == 0


def test_the_gradient_is_that_of_the_weighted_log_probabilities_of_the_choices(played):
    policy, group, _ = played
    weights = advantages.pass_at_k(jnp.array([score.reward for score in group.scores]), 2, "loo_minus_one")
    episodes = [
        replace(one.sampled, advantage=float(w)) for one, w in zip(group.responses, weights, strict=True)
    ]
    learner = ChoiceLearner(policy, Practising(k=2).for_loop(0), turns=4)
    gradient, statistics = learner.gradient(learner.freeze(episodes)[0])

    def logp(own, episode):
        pairs = zip(episode.choices, episode.response, strict=True)
        return [
            jax.nn.log_softmax(network.scores("set", own, one.rows), where=one.left)[number]
            for one, number in pairs
        ]

    again = [(one, logp(policy.weights["moves"], one)) for one in episodes if not one.choices[-1].left.all()]
    assert again
    for episode, recomputed in again:
        np.testing.assert_allclose(recomputed, [one.logp for one in episode.choices], atol=1e-5)

    counted = [episode for episode in episodes if episode.advantage]
    plain = jax.jit(jax.grad(lambda own: -sum(one.advantage * sum(logp(own, one)) for one in counted) / 8))
    expected = plain(policy.weights["moves"])
    assert statistics["rejected"] == 0 and max(abs(part).max() for part in jax.tree.leaves(expected)) > 1e-3
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-5), gradient, expected)


def test_a_budget_in_steps_is_kept_whatever_the_clock_says(pool):
    context = context_of(Development(pool.settings), BOTH)
    with pool.goals(BOTH) as goals:

        def search(steps, guide=Moves):
            return search_for(goals, context, Budget(1e-9, steps), guide).run()

        assert search(1) is None
        for guide in (Moves, shaken("network")):
            assert (proof := search(200, guide)) and goals.verify(proof).proved
            assert search(200, guide) == proof


def test_a_failure_lowers_the_moves_that_are_like_it_and_no_others(situation):
    texts = [
        "grind [glow_zero]",
        "grind [glow_zero, shiny_glow]",
        "grind",
        "simp [glow_zero]",
        "rw [glow_zero]",
    ]
    texts += ["rw [shiny_glow]", "grind [glow_zero, a]"]
    parts = Parts.of(situation, [0.5] * len(situation.candidates), [Move(text, 1, 1) for text in texts])

    def change(*tries):
        history = History(parts)
        for number, failure in tries:
            history.note(number, Step(None, texts[number], failure))
        assert [number for number, left in enumerate(history.left) if not left] == sorted(dict(tries))
        return history.tried @ PENALTIES

    once = change((0, Reason.ERROR))
    assert max(once[1], once[2]) < -0.3 and once[3] == once[4] == once[5] == 0
    assert change((0, Reason.ERROR), (6, Reason.ERROR))[1] < once[1]
    assert change((0, Reason.TIMEOUT))[1] < once[1]
    assert -0.01 < change((4, Reason.ERROR))[5] <= 0


def test_the_search_takes_each_move_of_a_menu_once_and_puts_off_twins(pool):
    def order(doubt):
        policy = TacticPolicy("linear", network.initialise("linear", 0), Blend(doubt=doubt))
        with pool.goals(SHINY) as goals:
            guide = policy(goals, goals.root, context_of(Development(pool.settings), SHINY))
            agenda, taken = guide.agendas(goals.root, 0)[-1], []
            while move := agenda.best():
                taken.append(move.tactics)
                agenda.tried(Step(goals.root, move.tactics, Reason.ERROR))
        return taken

    fixed, changing = order(0), order(1)
    assert sorted(fixed) == sorted(changing) == sorted(set(fixed))
    assert len({*map(family_of, changing[:12])}) > len({*map(family_of, fixed[:12])})


def test_automation_that_closes_an_authors_goal_agrees_too(situation):
    moves = [Move(text, 1, 1) for text in ("grind [shiny_glow, glow_zero]", "grind", "simp_all")]
    lesson = Lesson("shiny", situation, "exact shiny_glow _", ["shiny_glow"], [], [])
    assert lesson.move_targets(moves) == [0, 0, 0]
    hinted, *others = lesson._replace(closers=["grind [shiny_glow]"]).move_targets(moves)
    assert hinted > 0.5 and others == [0, 0]
