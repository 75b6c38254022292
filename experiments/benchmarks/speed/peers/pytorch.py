"""`transformers` with PyTorch: sampling with `generate`, and a plain policy-gradient update."""

from functools import partial
from typing import Any

import torch
import transformers

from experiments.benchmarks.speed.jobs import Language, Result, fastest, repeat

GPU_GROUPS = 32
"""Decoded together. With twice as many, a cache of the longest responses would take 49 GB."""


def precision() -> str:
    """The type whose matrix products are quicker on this CPU."""

    def product(name: str) -> Any:
        x, matrix = torch.randn(2, 1024, 1024, dtype=getattr(torch, name))
        return partial(torch.nn.functional.linear, x, matrix)

    return fastest({name: product(name) for name in ("float32", "bfloat16")})


def load(job: Language, dtype: str) -> Any:
    """The job's model, with random weights if its folder has none."""
    kind = transformers.AutoModelForCausalLM
    if any(job.model.glob("*.safetensors")):
        model = kind.from_pretrained(job.model, dtype=dtype)
    else:
        model = kind.from_config(
            transformers.AutoConfig.from_pretrained(job.model), dtype=getattr(torch, dtype)
        )
    ends = model.generation_config.eos_token_id if job.natural else None
    model.generation_config = transformers.GenerationConfig(
        do_sample=True, top_k=0, temperature=job.temperature, pad_token_id=0, eos_token_id=ends
    )
    return model.to("cuda" if job.gpu else "cpu")


def sample(job: Language) -> Result:
    """`generate`, on each case's lengths."""
    dtype = "bfloat16" if job.gpu else precision()
    model, at_once = load(job, dtype), GPU_GROUPS if job.gpu else len(job.prompts)

    def generate(lengths: list[list[int]]) -> None:
        """A batch is decoded until its longest response ends, since `generate` retires no row."""
        for start in range(0, len(lengths), at_once):
            rows = [torch.tensor(ids, device=model.device) for ids in job.prompts[start : start + at_once]]
            prompts = torch.nn.utils.rnn.pad_sequence(rows, True, -1, "left")
            longest = max(map(max, lengths[start : start + at_once]))
            options = {"max_new_tokens": longest, "num_return_sequences": job.group}
            ids = model.generate(prompts.relu(), attention_mask=(prompts >= 0).long(), **options).cpu()
            assert job.natural or ids.shape[1] == prompts.shape[1] + longest

    return _result(
        job, {case: repeat(partial(generate, n), job.repeats) for case, n in job.lengths.items()}, dtype
    )


def update(job: Language) -> Result:
    """One unpadded sequence at a time, with float32 weights and, on a GPU, bfloat16 arithmetic."""
    model = load(job, "float32").train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

    def step(lengths: list[list[int]]) -> None:
        for prompt, group in zip(job.prompts, lengths, strict=True):
            for length in group:
                response = torch.randint(model.config.vocab_size, [length], device=model.device)
                ids = torch.cat([torch.tensor(prompt, device=model.device), response[:-1]])[None]
                with torch.autocast(model.device.type, torch.bfloat16, enabled=job.gpu):
                    logits = model(ids, logits_to_keep=length, use_cache=False).logits[0]
                    logp = -torch.nn.functional.cross_entropy(logits, response, reduction="sum")
                (-torch.exp(logp - logp.detach())).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        norm.item()

    seconds = {case: repeat(partial(step, n), job.repeats) for case, n in job.lengths.items()}
    return _result(job, seconds, "bfloat16" if job.gpu else "float32")


def _result(job: Language, seconds: dict[str, list[float]], dtype: str) -> Result:
    peak = torch.cuda.max_memory_allocated() / 1e9 if job.gpu else 0
    return Result(seconds, f"{transformers.__version__}, {dtype}", peak_gb=peak)
