import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import tyro

from lean_bridge.settings import LeanSettings
from plpo_jax.errors import require
from plpo_jax.proving.settings import Prompting, Sampling

log = logging.getLogger(__name__)

FROM_THE_RUN = ("prompt_style", "prompt_template", "max_prompt_tokens", "max_response_tokens")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Fill in each sorry of a Lean file, and print {name, line, proved, proof, seconds} for each, in order."""

    file: tyro.conf.Positional[Path]
    """It must compile, apart from its holes. The Lake project around it is found, and must be built."""
    out: Path | None = None
    """The patched copy. It is saved after each proof, so Ctrl-C loses nothing."""
    in_place: bool = False
    """Patch the file itself."""
    seconds: float = 10.0
    """Of search for each sorry. Opening the file, and sampling from a model, are extra."""
    model: str | None = None
    """Also try this model's proofs: a Hugging Face name or folder, or a run, which brings its style and limits."""
    prompt_style: Literal["auto", "whole-proof", "reasoning", "completion"] = "auto"
    """auto: whole-proof if the model has a chat template, else completion."""
    prompt_template: str | None = None
    """Your own wording for that style, with $header, $informal and $statement where they go."""
    sampling: Sampling = Sampling()
    lean_project: Path | None = None
    """The Lake project to use for a file that lies outside it."""
    lean_memory_gb: float = LeanSettings.lean_memory_gb
    """The memory that Lean may use."""
    import_seconds: float = LeanSettings.import_seconds
    """The time allowed for the file's imports, and again for each 50 KB of it."""

    def presets(self) -> dict[str, Any]:
        if not (self.model and (Path(self.model) / "run.json").exists()):
            return {}
        from plpo_jax.runs.folder import read_manifest

        run = read_manifest(Path(self.model))["experiment"]
        return {name: run[name] for name in FROM_THE_RUN if run.get(name) is not None}


def run(options: Options) -> None:
    from plpo_jax.proving.prover.files import prove

    require(bool(options.out) != options.in_place, "give either --out for a patched copy, or --in-place")
    out = options.out or options.file
    require(
        options.in_place or not (out.exists() and out.samefile(options.file)),
        "--out is the file itself; give --in-place to patch it",
    )
    lean = LeanSettings(
        lean_project=options.lean_project,
        lean_memory_gb=options.lean_memory_gb,
        import_seconds=options.import_seconds,
    )
    sample = None
    if options.model:
        from plpo_jax.proving.prover.samples import ModelSamples
        from plpo_jax.runs.trained import open_model

        prompting = Prompting(prompt_style=options.prompt_style, prompt_template=options.prompt_template)
        sample = ModelSamples(open_model(options.model), options.sampling, prompting)
    proved = []
    for result in prove(options.file, out, seconds=options.seconds, lean=lean, sample=sample):
        print(json.dumps(asdict(result), ensure_ascii=False), flush=True)
        proved.append(result.proved)
    log.info("Filled in %d of %d holes", sum(proved), len(proved))
