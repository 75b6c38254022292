"""Hugging Face model folders: finding, opening and writing them."""

import errno
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jax.sharding import Mesh
from safetensors import SafetensorError

from plpo_base import BadInput, naming, require
from plpo_jax import hosts
from plpo_jax.models import config as configs
from plpo_jax.models import decoder, lora, sharding, tensors, weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.tokenizer import Tokenizer
from plpo_jax.models.weights import Params


@dataclass(frozen=True)
class Model:
    """A model whose files have been checked, and whose weights have yet to be read."""

    config: ModelConfig
    """Its shape."""
    tokenizer: Tokenizer
    """Its tokenizer, chat template and end tokens."""
    read_weights: Callable[[Params, Any], Params]
    """(a sharding for each weight, dtype) -> weights"""
    source: str | None = None
    """The name or folder that it was opened from, which a run records. None for one made in memory."""

    def load(self, mesh: Mesh, dtype: Any = jnp.float32) -> Params:
        """Reads the weights onto the devices.

        Args:
            mesh: The devices, as in `policy.mesh`.
            dtype: The precision of the weights, float32 or bfloat16.

        Returns:
            A tree of arrays, with the layers' stacked on a first axis. In bfloat16, those of a LoRA run
            carry its adapters unmerged. Samplers, the decoder and `export` take either kind.
        """
        return self.read_weights(sharding.layouts(mesh, weights.describe(self.config)), dtype)


def locate(name: str | Path, *, config_only: bool = False) -> Path:
    """The folder itself, or the local copy of the hub's model of that name."""
    path = Path(name)
    if path.is_dir():
        return path
    require(not path.exists(), f"{name} is a file; a model is a folder or a Hugging Face name")
    # A mistyped path is not sent to the hub.
    is_name = len(path.parts) == 2 and not path.parent.exists() and not str(name).startswith((".", "~"))
    require(is_name, f"the model {name} is neither a folder nor a Hugging Face name such as Qwen/Qwen3-8B")

    from huggingface_hub import snapshot_download

    patterns = ["config.json"] if config_only else ["*.json", "*.jinja", "model*.safetensors"]
    try:
        return Path(snapshot_download(str(name), allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub client raises its own errors, its HTTP library's and OSError
        cause = str(error).strip().splitlines()[0]
        raise BadInput(
            f"the model {name} is not a folder, and Hugging Face did not give it: {cause}"
        ) from None


def open_model(name: str | Path) -> Model:
    """Opens a Hugging Face name or folder. `runs.trained.open_model` opens a run's folder too."""
    folder = locate(name)
    config = read_config(folder)
    files = tensors.TensorFiles(folder, config)
    return Model(config, read_tokenizer(folder), files.load, str(name))


def read_config(folder: Path) -> ModelConfig:
    """The shape in a folder's `config.json`."""
    stored = _read_json(folder / "config.json")
    try:
        return configs.from_hugging_face(stored)
    except BadInput as error:
        raise BadInput(f"{folder / 'config.json'}: {error}") from None


def read_tokenizer(folder: Path) -> Tokenizer:
    """A response ends at any end token that the tokenizer or either config names.

    `add_bos_token` decides whether a plain prompt starts with BOS, although `transformers` 5 ignores it.
    """
    from transformers import PreTrainedTokenizerFast

    require((folder / "tokenizer.json").exists(), f"{folder} has no tokenizer.json")
    stop_ids: list[int] = []
    for path in (folder / "generation_config.json", folder / "config.json"):
        named: Any = _read_json(path).get("eos_token_id") if path.exists() else None
        stop_ids += named if isinstance(named, list) else [named]
    try:
        backend = PreTrainedTokenizerFast.from_pretrained(folder)
    except Exception as error:  # the tokenizers library raises plain Exceptions
        raise BadInput(f"the tokenizer in {folder} cannot be read: {error}") from None
    tokenizer, path = Tokenizer(backend, stop_ids), folder / "tokenizer_config.json"
    wanted = _read_json(path).get("add_bos_token") if path.exists() else None
    if wanted is not None and bool(wanted) != tokenizer.adds_bos:
        backend.add_bos_token = bool(wanted)
    return tokenizer


def write_description(
    folder: Path, config: ModelConfig, tokenizer: Tokenizer, dtype: str = "float32"
) -> None:
    """Everything but the weights."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(folder)
    ends = {"bos_token_id": None, "eos_token_id": list(tokenizer.stop_ids)}
    stored = configs.to_hugging_face(config) | ends | {"dtype": dtype, "torch_dtype": dtype}
    (folder / "generation_config.json").write_text(json.dumps(ends, indent=2))
    (folder / "config.json").write_text(json.dumps(stored, indent=2))


def export(
    folder: str | Path, config: ModelConfig, tokenizer: Tokenizer, params: Params, dtype: str = "float32"
) -> None:
    """Writes weights as a folder that `transformers` 4 and 5 load. It appears whole or not at all.

    Args:
        folder: A new or empty folder.
        config: The model's shape.
        tokenizer: Its tokenizer.
        params: Its weights. Any adapters that they carry are merged in, as `lora.merged` does it.
        dtype: The precision of the files, float32 or bfloat16.
    """
    with _new_folder(Path(folder)) as partial:
        hosts.on_leader(lambda: write_description(partial, config, tokenizer, dtype))
        tensors.save(partial, config, lora.merging(params, dtype), jnp.dtype(dtype))


def export_adapters(
    folder: Path, base: Model, adapters: Params, scale: float, dtype: str = "float32"
) -> None:
    """Writes LoRA adapters of `base` in PEFT's format, with the tokenizer. It appears whole or not at all."""
    rank = adapters["layers"]["q"]["a"].shape[1]
    described = lora.describe(base.config, rank)
    stored = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.source,
        "r": rank,
        "lora_alpha": scale * rank,
        "target_modules": [f"{name}_proj" for name in described["layers"]],
    }
    with _new_folder(folder) as partial:
        hosts.on_leader(lambda: base.tokenizer.save(partial))
        hosts.on_leader(lambda: (partial / "adapter_config.json").write_text(json.dumps(stored, indent=2)))
        tensors.save_file_of(partial / "adapter_model.safetensors", described, adapters, jnp.dtype(dtype))


def servable(config: ModelConfig, params: Params, vocabulary: int) -> tuple[ModelConfig, Params]:
    """For vLLM: with a head of its own, since a reload leaves a tied one as it was, and no row past the tokenizer's."""
    rows = {"embedding": params["embedding"][:vocabulary], "head": decoder.output_head(params)[:vocabulary]}
    return replace(config, tied=False, vocab=vocabulary), params | rows


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then takes this one's place. After an error it is removed."""
    hosts.on_leader(lambda: require_vacant(folder))
    partial = folder.resolve().with_name(f".{folder.resolve().name}.partial")
    try:
        with naming(folder):
            hosts.on_leader(lambda: shutil.rmtree(partial, ignore_errors=True))
            hosts.on_leader(lambda: partial.mkdir(parents=True))
            yield partial
            hosts.on_leader(lambda: partial.replace(folder))
    except SafetensorError as error:  # as which a full disk comes
        raise OSError(errno.EIO, str(error), str(folder)) from None
    finally:
        if hosts.is_leader():
            shutil.rmtree(partial, ignore_errors=True)


def require_vacant(folder: Path) -> None:
    """Raises `BadInput` unless the folder is new or empty."""
    vacant = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(vacant, f"{folder} exists and is not an empty folder; choose another, or remove it")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise BadInput(f"{path.parent} is not a model: it has no {path.name}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None
    require(isinstance(stored, dict), f"{path} must hold a JSON object")
    return stored
