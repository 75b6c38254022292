"""Writes `0.1.0.tar.xz`: tiny runs made by the code of commit 36e031c. It needs git, Lean and E; the tests need no git.

    .venv/bin/python tests/stored_runs/make.py

Today's code must read the archive as it is, so do not make it again to mend a failing test. Beside the runs and their
inputs it holds `commands.json`, the command of each, and `weights.json`, the sum of squares of each tensor that the old
code exported or loaded. Only the machine's traces are edited: the paths in `run.json` and in Orbax's
`commit_success.txt`, and the host in TensorBoard's file names.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

COMMIT, ARCHIVE = "36e031c", Path(__file__).resolve().with_name("0.1.0.tar.xz")

LIMITS = "--max-prompt-tokens 48 --max-response-tokens 8"
RL = f"{LIMITS} --iterations 1 --prompts 2 --group-size 4 --minibatch 2 --learning-rate 1e-2"
COMMANDS = {
    "sft": "sft --model model --problems problems.jsonl --examples proofs --epochs 1 --batch-size 4 "
    "--learning-rate 1e-2 --warmup-steps 0 --max-prompt-tokens 48 --max-response-tokens 32",
    "train": f"train plpo --model sft --problems problems.jsonl {RL}",
    "lora": f"train plpo --model model --task vowels:Vowels --lora-rank 2 --lora-scale 3 {RL}",
    "eval": f"eval --model sft --problems problems.jsonl --samples 2 {LIMITS}",
    "data": "lemmas collect socrates.p --prover e --effort clauses --max-inferences 3 --expansions 4 --steps 2",
    "policy": "lemmas train data --modules 1 --channels 4 --hidden 4 --epochs 1",
    "online": "lemmas train data --online policy --iterations 1 --groups 1 --group-size 3 --k 2 --episode-steps 2",
}
TASK = """from plpo_jax.task import Prompt, Score, Task


class Vowels(Task):
    def prompts(self):
        return [Prompt(text, text) for text in "abcd"]

    def score(self, prompt, responses):
        return [Score(sum(map(response.text.count, "aeiou"))) for response in responses]
"""


def write_runs() -> None:
    """Runs in the output folder, with the old code on the path."""
    import jax
    from experiments.cli import main
    from safetensors.numpy import load_file

    from gnn.policy import open_policy
    from lean_bridge.problem import Problem
    from lean_bridge.reading import write_problems
    from plpo_jax.models import hugging_face, weights
    from plpo_jax.models.config import ModelConfig
    from plpo_jax.models.tokenizer import train_tokenizer
    from tests.provers import SOCRATES

    statements = [f"theorem t (a : Nat) : a < a + {n} + 1 := by" for n in range(4)]
    problems = [Problem(f"p{n}", "", text, proof=f"{text}\n  omega") for n, text in enumerate(statements)]
    write_problems(Path("problems.jsonl"), problems)
    Path("socrates.p").write_text(SOCRATES)
    Path("vowels.py").write_text(TASK)
    tokenizer = train_tokenizer([f"```lean4\n{problem.proof}\n```" for problem in problems], 280)
    shape = {"embed": 8, "mlp": 8, "layers": 1, "heads": 2, "kv_heads": 1, "head_dim": 4}
    config = ModelConfig(family="qwen2", vocab=tokenizer.size, tied=True, **shape)
    hugging_face.export(Path("model"), config, tokenizer, weights.initialise(config, 0))

    squares = {}
    for name, command in COMMANDS.items():
        assert main([*command.split(), "--out", name]) == 0
        for note in Path(name).glob("checkpoints/**/commit_success.txt"):  # before a run takes their digest
            note.write_text(note.read_text().replace(f"{Path.cwd()}/", ""))
        if name in ("sft", "train", "lora"):
            assert main(["export", name, "--out", f"../{name}"]) == 0
            tensors = load_file(f"../{name}/model.safetensors")
            squares[name] = {key: float((tensor**2).sum()) for key, tensor in tensors.items()}
        elif name in ("policy", "online"):
            squares[name] = [float((x**2).sum()) for x in jax.tree.leaves(open_policy(Path(name)).variables)]
    Path("commands.json").write_text(json.dumps(COMMANDS, indent=2))
    Path("weights.json").write_text(json.dumps(squares, indent=2))


def pack(runs: Path) -> None:
    for manifest in runs.glob("*/run.json"):
        manifest.write_text(manifest.read_text().replace(f"{runs}/", ""))
    for events in list(runs.glob("*/tensorboard/*/events.*")):
        events.rename(events.with_name(".".join(events.name.split(".")[:4])))
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(path for path in runs.rglob("*") if path.is_file()):
            assert str(runs.parent).encode() not in path.read_bytes(), path
            entry = tarfile.TarInfo(str(path.relative_to(runs)))
            entry.size = path.stat().st_size
            with path.open("rb") as stream:
                archive.addfile(entry, stream)


if __name__ == "__main__" and sys.argv[1:] == ["--write-runs"]:
    write_runs()
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        code, runs = Path(temporary).resolve() / "code", Path(temporary).resolve() / "runs"
        code.mkdir()
        runs.mkdir()
        source = subprocess.check_output(["git", "archive", COMMIT], cwd=ARCHIVE.parents[2])
        subprocess.run(["tar", "x", "-C", code], input=source, check=True)
        old = os.environ | {"PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run(
            [sys.executable, Path(__file__).resolve(), "--write-runs"], cwd=runs, env=old, check=True
        )
        pack(runs)
