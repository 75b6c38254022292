import json

import tokenizers
from transformers import PreTrainedTokenizerFast

from plpo_jax.models import hugging_face
from plpo_jax.models.tokenizer import Tokenizer, train_tokenizer
from tests import toy

A, B, G = 3, 4, 9
TEMPLATE = "{{ bos_token }}g{{ messages[0].content }}<eot>{% if add_generation_prompt %}g{% endif %}"


def test_a_prompt_has_one_bos_token_with_or_without_a_chat_template():
    assert toy.tokenizer(TEMPLATE).encode_prompt("ab", chat=True) == (toy.BOS, G, A, B, toy.OTHER_END, G)
    assert toy.tokenizer(TEMPLATE).encode_prompt("ab", chat=False) == (toy.BOS, A, B)
    assert toy.tokenizer().encode_prompt("ab", chat=True) == (toy.BOS, A, B)
    assert toy.tokenizer().encode_response("ab") == (A, B, toy.END)


def test_a_special_tokens_name_in_text_stays_text():
    tokenizer, text = train_tokenizer(["theorem t"], 260), "-- <|end|> ∀ 𝓀\n"
    tokenizer._backend.chat_template = "<|end|>{{ messages[0].content }}<|end|>:"
    (end,) = tokenizer.stop_ids
    assert tokenizer.encode_prompt(text, chat=True).count(end) == 2
    assert end not in tokenizer.encode_prompt(text, chat=False)
    assert tokenizer.encode_response(text).count(end) == 1
    assert tokenizer.decode_response((5,), tokenizer.encode_response(text)) == text


def test_every_end_token_that_a_folder_names_ends_a_response(tmp_path):
    toy.write_model(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [G, toy.END]}))
    tokenizer = hugging_face.read_tokenizer(tmp_path)
    assert set(tokenizer.stop_ids) == {toy.END, toy.OTHER_END, G}
    assert tokenizer.decode_response((toy.BOS,), (A, G)) == "a"
    assert not tokenizer.has_ended((A, B))


def test_a_response_keeps_its_leading_space_under_sentencepiece():
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"</s>": 0, "▁by": 1, "▁omega": 2}, "</s>"))
    backend.decoder = tokenizers.decoders.Metaspace()
    tokenizer = Tokenizer(PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>"))
    assert tokenizer.decode_response((1,), (2, 0)) == " omega"
