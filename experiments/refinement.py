"""T-RL at the demo's scale, and whether refinement pays: `python -m experiments.refinement --out DIR`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from experiments import cli
from experiments.commands import demo, sft, train
from experiments.commands import eval as evaluate
from experiments.commands.problems import checked, up_to, with_lessons
from experiments.options import call
from lean_bridge.settings import LeanSettings
from plpo_jax.proving.examples import examples
from plpo_jax.proving.prompts import choose_format
from plpo_jax.proving.settings import Prompting
from plpo_jax.runs.records import Row, read_rows

PROOFS, VALIDATION, HELD_OUT, STATEMENTS = 156, 52, 200, 2000
VOCABULARY = 576


@dataclass(frozen=True, kw_only=True)
class Options:
    """Fine-tune on traces and refinement pairs, train with t-rl, and compare 4 rounds of 8 with best-of-32."""

    out: Path
    """The same command again resumes."""
    seed: int = 0
    iterations: int = 48


def run(options: Options) -> None:
    out, common = options.out, {"scale": "tiny", "seed": options.seed}
    if not (out / "blank-model").exists():
        _prepare(out, options.seed)
    tuning = {"holdout": VALIDATION, "max_prompt_tokens": 320}
    call(sft, model=out / "blank-model", problems=out / "proofs.jsonl", out=out / "sft", **tuning, **common)
    common["max_response_tokens"] = 80
    rl = {"problems": out / "train.jsonl", "iterations": options.iterations}
    call(train, "t-rl", model=out / "sft", out=out / "t-rl", **rl, **common)

    def search(model: str, name: str, **flags: object) -> Row:
        return call(
            evaluate, model=out / model, problems=out / "heldout.jsonl", out=out / name, **flags, **common
        )

    start = search("sft", "eval-start")
    own, other = (search("t-rl", f"eval-{whose}", rounds=4, feedback=whose) for whose in ("own", "other"))
    print("| Figure | Value | 95% interval |\n|---|---|---|")
    for title, summary, key in (
        ("Pass@1, fine-tuned", start, "pass_at_1"),
        ("Pass@1, after `t-rl`", own, "pass_at_1"),
        ("Pass@8, fine-tuned", start, "pass_at_8"),
        ("Pass@8, after `t-rl`", own, "pass_at_8"),
        ("Best-of-32", own, "best_of_n"),
        ("4 rounds of 8", own, "refinement"),
        ("4 rounds of 8, less best-of-32", own, "refinement_gain"),
        ("4 rounds of 8, given another proof's errors", other, "refinement"),
        ("Revisions that pass, given their own errors", own, "revision_pass_rate"),
        ("Revisions that pass, given another proof's errors", other, "revision_pass_rate"),
        ("The first less the second, paired, in round 2", _paired(out), "effect"),
    ):
        low, high = summary["intervals"][key]
        print(f"| {title} | {summary[key]:.1%} | {low:.1%} to {high:.1%} |")


def _paired(out: Path) -> Row:
    """Both searches revise the same failures in their second round, so only the feedback differs there."""
    from plpo_jax.evaluation.figures import estimate

    own, other = (
        {
            row["index"]: row["revisions"][0]
            for row in read_rows(out / name / "attempts.jsonl")
            if row["revisions"]
        }
        for name in ("eval-own", "eval-other")
    )
    both = sorted(own.keys() & other.keys())
    gains = [
        (sum(s["solved"] for s in own[i]) - sum(s["solved"] for s in other[i]), len(own[i])) for i in both
    ]
    return estimate({"effect": gains}, [{"index": index} for index in both])


def _prepare(out: Path, seed: int) -> None:
    known = PROOFS + VALIDATION
    problems = up_to(2, known + HELD_OUT + STATEMENTS, seed)
    proofs = with_lessons(checked(problems[:known]))
    demo.write_sets(out, proofs, problems[known:], HELD_OUT)
    form = choose_format(Prompting(), has_chat_template=False)
    pairs = examples(proofs, ("traces", "refinements"), form, LeanSettings(), lambda _: True)
    demo.write_blank_model(out, [prompt.text + text for prompt, text in pairs], VOCABULARY, seed)


if __name__ == "__main__":
    sys.exit(cli.run(Options, run, "python -m experiments.refinement", sys.argv[1:]))
