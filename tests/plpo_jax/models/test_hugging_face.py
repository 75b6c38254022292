import json
import os
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from plpo_jax.errors import UsageError
from plpo_jax.models import config as configs
from plpo_jax.models import hugging_face, lora, sharding, tensors, weights
from plpo_jax.models.decoder import Decoder, rotation_at
from plpo_jax.models.tokenizer import Tokenizer
from tests import toy

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# DeepSeek-Prover-V2-7B's rope_scaling, but for its original context of 4,096.
YARN = {"type": "yarn", "factor": 16, "beta_fast": 32, "beta_slow": 1, "mscale": True}
YARN |= {"original_max_position_embeddings": 16}
VARIANTS = {
    "deepseek-prover": (
        "llama",
        {"rope_scaling": dict(YARN), "max_position_embeddings": 256, "head_dim": 16},
    ),
    "llama-3": (
        "llama",
        {"rope_parameters": LLAMA3 | {"rope_theta": 500.0, "original_max_position_embeddings": 32}},
    ),
    "llama-tied-biased": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "num_key_value_heads": 4},
    ),
    "llama-linear": (
        "llama",
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}},
    ),
    "qwen2-tied": ("qwen2", {"tie_word_embeddings": True, "rope_theta": 1e6}),
    "qwen2": ("qwen2", {}),
    "qwen3-tied": ("qwen3", {"tie_word_embeddings": True, "head_dim": 16}),
    "qwen3": ("qwen3", {"head_dim": 16, "rms_norm_eps": 1e-2}),
}
TOKENS = np.random.default_rng(0).integers(16, size=(2, 40))


def our_logits(folder, tokens=TOKENS):
    model = hugging_face.open_model(folder)
    return jax.jit(Decoder(model.config).apply)({"params": model.load(sharding.make_mesh())}, tokens)


def their_logits(folder, tokens=TOKENS):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values())
    with torch.no_grad():
        return model(torch.tensor(tokens)).logits.numpy()


def save_random(folder, family, options, dtype=torch.float32):
    sizes = {"vocab_size": 16, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **sizes | heads | options)
    )
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size="20KB")
    toy.tokenizer().save(folder)


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers_both_ways(tmp_path, variant):
    save_random(tmp_path / "in", *VARIANTS[variant])
    assert (tmp_path / "in" / tensors.INDEX).exists()
    expected = their_logits(tmp_path / "in")
    np.testing.assert_allclose(our_logits(tmp_path / "in"), expected, atol=1e-4)

    model = hugging_face.open_model(tmp_path / "in")
    hugging_face.export(tmp_path / "out", model.config, model.tokenizer, model.load(sharding.make_mesh()))
    np.testing.assert_array_equal(their_logits(tmp_path / "out"), expected)
    assert hugging_face.read_config(tmp_path / "out") == model.config


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"mscale": 1.0, "mscale_all_dim": 0.7},
        {"attention_factor": 0.9, "truncate": False, "beta_fast": 8},
    ],
)
def test_yarn_rotates_as_transformers_does_at_full_size_and_after_an_export(change):
    stored = configs.to_hugging_face(replace(toy.CONFIG, family="llama", head_dim=128, max_positions=65_536))
    del stored["rope_parameters"]
    stored["rope_scaling"] = YARN | {"original_max_position_embeddings": 4096} | change
    config, positions = configs.from_hugging_face(stored), np.array([0, 1, 100, 4095, 5000, 65_535])
    assert config.positions == 65_536
    assert configs.from_hugging_face(configs.to_hugging_face(config)) == config
    for written in stored, configs.to_hugging_face(config):
        rotary = LlamaRotaryEmbedding(transformers.LlamaConfig(**written))
        theirs = rotary(torch.zeros(1), torch.tensor(positions)[None])
        for ours, expected in zip(rotation_at(config, positions), theirs, strict=True):
            # An angle in float32 is good to about 1e-7 of itself.
            assert (np.abs(ours[:, 0] - expected[0, :, :64].numpy()).max(1) < 1e-6 + 3e-7 * positions).all()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """With YaRN, a chat template, a BOS token and a list of special tokens."""
    folder, backend = (
        tmp_path_factory.mktemp("exported"),
        toy.tokenizer("{{ bos_token }}g{{ messages[0].content }}")._backend,
    )
    backend.add_special_tokens({"extra_special_tokens": ["<tool>"]})
    rope = configs.Rope(100.0, "yarn", 4.0, original_max_position_embeddings=16)
    config = replace(toy.CONFIG, rope=rope, max_positions=64, family="llama")
    hugging_face.export(str(folder), config, Tokenizer(backend), toy.random_params(config))
    return folder


LOAD = """
import json, sys, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
model.generate(**tokenizer("ab", return_tensors="pt"), max_new_tokens=2)
chat = tokenizer.apply_chat_template([{"role": "user", "content": "ab"}], tokenize=False)
logits = model(torch.tensor(json.loads(sys.argv[2]))).logits.tolist()
print(json.dumps([transformers.__version__, tokenizer("ab<tool>").input_ids, chat, logits]))
"""


def test_an_export_has_the_fields_that_transformers_4_needs_and_5_reads_them(exported):
    stored = json.loads((exported / "tokenizer_config.json").read_bytes())
    assert (stored["tokenizer_class"], stored["add_bos_token"]) == ("PreTrainedTokenizerFast", True)
    assert stored["additional_special_tokens"] == ["<tool>"] and "extra_special_tokens" not in stored
    assert "token_type_ids" not in stored["model_input_names"] and "bos_token" in stored["chat_template"]
    assert json.loads((exported / "config.json").read_bytes())["rope_scaling"]["rope_type"] == "yarn"
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    assert tokenizer("ab<tool>").input_ids == [toy.BOS, 3, 4, 10]
    assert "<tool>" in tokenizer.all_special_tokens and tokenizer.chat_template == stored["chat_template"]


def test_an_export_loads_in_transformers_4(exported):
    """`pip install --target DIR --no-deps 'transformers<5' 'huggingface_hub<1' 'tokenizers<0.23'` makes one."""
    if not (installed := os.environ.get("PLPO_TEST_TRANSFORMERS_4")):
        pytest.skip("PLPO_TEST_TRANSFORMERS_4 names no folder that has transformers 4")
    command = [sys.executable, "-c", LOAD, exported, json.dumps(TOKENS.tolist())]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": installed, "USE_FLAX": "0"})
    version, ids, chat, logits = json.loads(output)
    assert (version[:2], ids, chat) == ("4.", [toy.BOS, 3, 4, 10], "<bos>gab")
    np.testing.assert_allclose(logits, our_logits(exported), atol=1e-4)


def test_a_failed_export_names_its_folder_and_leaves_nothing(tmp_path, monkeypatch):
    def full(*_, **__):
        raise SafetensorError("No space left on device (os error 28)")

    monkeypatch.setattr(tensors, "save_file", full)
    with pytest.raises(OSError, match=r"No space left.*out"):
        toy.write_model(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_published_model_loads_by_name():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        model = hugging_face.open_model(name)
    except UsageError as error:
        if "did not give it" not in str(error):
            raise
        pytest.skip(str(error))
    text = "Prove that 12 + n ≥ n."
    theirs = transformers.AutoTokenizer.from_pretrained(name).apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True
    )["input_ids"]
    assert model.tokenizer.encode_prompt(text, chat=True) == tuple(theirs)
    np.testing.assert_allclose(
        our_logits(name, np.array([theirs])), their_logits(name, np.array([theirs])), atol=1e-3
    )


def test_bfloat16_files_load_exactly(tmp_path):
    save_random(tmp_path, "qwen2", {}, torch.bfloat16)
    np.testing.assert_allclose(our_logits(tmp_path), their_logits(tmp_path), atol=1e-4)


def test_an_export_in_several_files_loads_in_transformers(tmp_path):
    hugging_face.write_description(tmp_path, toy.CONFIG, toy.tokenizer())
    tensors.save(tmp_path, toy.CONFIG, toy.random_params(), np.float32, file_bytes=20_000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    expected = Decoder(toy.CONFIG).apply({"params": toy.random_params()}, TOKENS)
    np.testing.assert_allclose(their_logits(tmp_path), expected, atol=1e-4)


def test_an_export_is_narrowed_on_the_device_a_weight_at_a_time_to_numpys_bytes(tmp_path, monkeypatch):
    params = jax.tree.map(np.array, toy.random_params())
    # Two ties, a carry into the exponent, an overflow, two subnormal numbers and minus zero.
    edges = [0x3F808000, 0x3F818000, 0x3FFFFFFF, 0x7F7FFFFF, 0x00018000, 0x807FFFFF, 0x80000000]
    params["final_norm"].view(np.uint32)[: len(edges)] = edges
    adapters = jax.tree.map(lambda x: x + 0.01, lora.initialise(toy.CONFIG, 2, 0))
    carrying = lora.attach(jax.device_put(params), adapters, 1.0)
    on_host = jax.tree.map(lambda x: np.array(x, jnp.bfloat16), lora.merged(carrying, "bfloat16"))
    hugging_face.export(tmp_path / "host", toy.CONFIG, toy.tokenizer(), on_host, "bfloat16")
    before, extra = jax.live_arrays(), []

    def fetch(array, tiled):
        new = [x for x in jax.live_arrays() if not any(x is old for old in before)]
        extra.append([(x.dtype, x is array) for x in new])
        return np.array(array.tolist(), array.dtype)  # on a CPU, `asarray` would keep the device's array

    monkeypatch.setattr(tensors.multihost_utils, "process_allgather", fetch)
    hugging_face.export(tmp_path / "device", toy.CONFIG, toy.tokenizer(), carrying, "bfloat16")
    assert extra == [[(jnp.bfloat16, True)]] * len(jax.tree.leaves(params))
    host, device = ((tmp_path / name / tensors.SINGLE).read_bytes() for name in ("host", "device"))
    assert host == device


@pytest.mark.parametrize("dropped", [["rope_parameters"], ["rope_theta", "rope_scaling"]])
def test_an_export_gives_its_rope_in_both_spellings(tmp_path, dropped):
    save_random(tmp_path / "in", *VARIANTS["llama-3"])
    config = hugging_face.read_config(tmp_path / "in")
    hugging_face.write_description(tmp_path, config, toy.tokenizer())
    stored = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({k: v for k, v in stored.items() if k not in dropped}))
    assert hugging_face.read_config(tmp_path).rope == config.rope
    assert (config.rope.theta, config.rope.factor) == (500, 8)


def test_flax_initialises_the_described_weights():
    made = jax.eval_shape(Decoder(toy.CONFIG).init, jax.random.key(0), TOKENS)["params"]
    assert jax.tree.map(lambda x: x.shape, made) == jax.tree.map(
        lambda w: w.shape, weights.describe(toy.CONFIG)
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "gemma2"}, "architecture 'gemma2'"),
        ({"rope_scaling": {"type": "longrope"}}, "rope type 'longrope'"),
        (
            {"rope_scaling": {"type": "yarn", "factor": "4"}, "max_position_embeddings": 64},
            "factor must be a number",
        ),
        ({"rope_scaling": "yarn"}, "must be an object"),
        ({"num_attention_heads": 0}, "num_attention_heads must be a positive whole number"),
        ({"rope_parameters": {"rope_theta": None}}, "rope_theta is missing"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "rope type 'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"intermediate_size": 50}, r"down_proj.weight has shape \(32, 48\)"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, change, named):
    path = toy.write_model(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UsageError, match=named):
        hugging_face.open_model(tmp_path)


def test_damaged_weights_are_named(tmp_path):
    path = toy.write_model(tmp_path) / tensors.SINGLE
    save_file({name: x for name, x in load_file(path).items() if "1.mlp.up" not in name}, path)
    with pytest.raises(UsageError, match=r"lacks the tensor model\.layers\.1\.mlp\.up_proj"):
        hugging_face.open_model(tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UsageError, match="cannot be read"):
        hugging_face.open_model(tmp_path)


def test_an_export_overwrites_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="not an empty folder"):
        toy.write_model(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
