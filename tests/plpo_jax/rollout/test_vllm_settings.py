"""What is settled before a vLLM server starts. `tests/plpo_jax/cli/test_vllm.py` runs real ones."""

import os

import jax
import numpy as np
import pytest

from plpo_jax.errors import UsageError
from plpo_jax.models import hugging_face
from plpo_jax.rollout.vllm import gpus
from plpo_jax.rollout.vllm.weights import Publisher
from plpo_jax.settings import VllmSettings
from tests import toy


def test_the_servers_get_the_last_gpus_and_the_trainer_keeps_the_rest(monkeypatch):
    monkeypatch.setenv(gpus.VISIBLE, "1,2,4,5,6,7")
    with pytest.raises(UsageError, match="none of this host's 6 GPUs"):
        gpus.set_aside(VllmSettings(vllm_servers=3, vllm_devices=2)).__enter__()
    for _ in range(2):
        with gpus.set_aside(VllmSettings(vllm_servers=2, vllm_devices=2)) as spare:
            assert (spare, os.environ[gpus.VISIBLE]) == (["4", "5", "6", "7"], "1,2")


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://127.0.0.1:8000/v1", "file:///model"])
def test_a_url_must_be_a_servers_root(url):
    with pytest.raises(UsageError, match="a server's root"):
        VllmSettings(vllm_urls=(url,))


def test_the_export_has_a_head_of_its_own_and_only_the_tokenizers_rows(tmp_path):
    policy, params = toy.policy(), jax.device_put(toy.random_params())
    version = Publisher(policy, toy.tokenizer(), tmp_path / "weights").publish(params, (3, 4, 5))
    served = hugging_face.open_model(version.export.folder)
    assert toy.CONFIG.tied and not served.config.tied
    np.testing.assert_array_equal(served.load(policy.mesh)["head"], params["embedding"][: toy.VOCABULARY])
    logits = policy.decoder.apply({"params": params}, np.array([version.probe]))[0, :-1, : toy.VOCABULARY]
    expected = jax.nn.log_softmax(logits)[np.arange(len(logits)), np.array(version.probe[1:])]
    np.testing.assert_allclose(version.logp, expected, atol=1e-5)
