"""Weights from and to safetensors files, with at most one stacked weight or one file in host memory."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from plpo_base import BadInput, require
from plpo_jax import hosts
from plpo_jax.models import weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.weights import Params, Weight

INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"

Source = jax.Array | Callable[[], jax.Array]
"""A weight to be written, or a function that makes it when its turn comes."""


class TensorFiles:
    """A folder's safetensors files. Opening them checks every name and shape against the config."""

    def __init__(self, folder: Path, config: ModelConfig) -> None:
        self._described = weights.describe(config)
        names = {SINGLE}
        if not (folder / SINGLE).exists():
            require((folder / INDEX).exists(), f"{folder} has no {SINGLE}; only safetensors weights are read")
            try:
                names = set(json.loads((folder / INDEX).read_bytes())["weight_map"].values())
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise BadInput(f"{folder / INDEX} is damaged: {error!r}") from None
        self._slices: dict[str, Any] = {}
        for name in names:
            try:
                file = safe_open(folder / name, "numpy")
            except (OSError, SafetensorError) as error:
                raise BadInput(f"{folder / name} cannot be read: {error}") from None
            self._slices |= {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
        for weight in jax.tree.leaves(self._described):
            for name, shape in _stored(weight):
                require(name in self._slices, f"{folder} lacks the tensor {name}")
                found = tuple(self._slices[name].get_shape())
                require(
                    found == shape, f"{folder}: {name} has shape {found}, but config.json implies {shape}"
                )

    def load(self, shardings: Params, dtype: Any) -> Params:
        """Each device's shard is read from the file by itself."""

        def load_weight(weight: Weight, sharding: Any) -> jax.Array:
            def read(index: Any) -> np.ndarray:
                if weight.axes[0] != "layers":
                    return np.asarray(self._slices[weight.name][index], dtype)
                return np.stack([self._slices[name][index[1:]] for name, _ in _stored(weight)]).astype(dtype)

            return jax.make_array_from_callback(weight.shape, sharding, read)

        return jax.tree.map(load_weight, self._described, shardings)


def save(folder: Path, config: ModelConfig, params: Params, dtype: Any, file_bytes: int = 4 << 30) -> None:
    """Every host must call this. Files are cut between weights, once they reach `file_bytes`.

    The leaves of `params` are `Source`s. Each is made and narrowed on its devices, which hold one such copy at a time.
    """
    files: list[list[tuple[Weight, Source]]] = []
    size = file_bytes
    for weight, array in zip(jax.tree.leaves(weights.describe(config)), jax.tree.leaves(params), strict=True):
        if size >= file_bytes:
            files.append([])
            size = 0
        files[-1].append((weight, array))
        size += math.prod(weight.shape) * np.dtype(dtype).itemsize

    index: dict[str, str] = {}
    for number, contents in enumerate(files, 1):
        name = SINGLE if len(files) == 1 else f"model-{number:05}-of-{len(files):05}.safetensors"
        tensors: dict[str, np.ndarray] = {}
        for weight, array in contents:
            tensors |= _gathered(weight, array, dtype)
        index |= dict.fromkeys(tensors, name)
        hosts.on_leader(partial(save_file, tensors, folder / name, metadata={"format": "pt"}))
    if len(files) > 1 and hosts.is_leader():
        (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": index}, indent=2))


def save_file_of(path: Path, described: Params, arrays: Params, dtype: Any) -> None:
    """One file with any tree of weights, such as adapters. Every host must call this."""
    tensors: dict[str, np.ndarray] = {}
    for weight, array in zip(jax.tree.leaves(described), jax.tree.leaves(arrays), strict=True):
        tensors |= _gathered(weight, array, dtype)
    hosts.on_leader(partial(save_file, tensors, path, metadata={"format": "pt"}))


def _gathered(weight: Weight, source: Source, dtype: Any) -> dict[str, np.ndarray]:
    array = source() if callable(source) else source
    if np.dtype(dtype).itemsize < array.dtype.itemsize:  # the narrower form is the one to move
        array = array.astype(dtype)
    whole = np.asarray(multihost_utils.process_allgather(array, tiled=True), dtype, order="C")
    parts = whole if weight.axes[0] == "layers" else [whole]
    return {key: part for (key, _), part in zip(_stored(weight), parts, strict=True)}


def _stored(weight: Weight) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and shape of each tensor that holds a part of the weight."""
    if weight.axes[0] == "layers":
        return ((weight.name.format(layer), weight.shape[1:]) for layer in range(weight.shape[0]))
    return iter([(weight.name, weight.shape)])
