"""vLLM's CPU build, in process: no server, no detokenising, and prompts shared through its prefix cache."""

import os
import statistics
from functools import partial
from importlib.metadata import version

from experiments.benchmarks.speed.jobs import Language, Result, repeat

BLOCK = 32


def environment(job: Language) -> dict[str, str]:
    """A GiB of cache holds 128 responses of the real text in float32, and more would only add to its peak."""
    return {
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_CPU_KVCACHE_SPACE": str(-(-len(job.prompts) * job.group // 128)),
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # its own binding keeps one core from the model
        "OMP_NUM_THREADS": str(os.cpu_count()),
    }


def sample(job: Language, *, eager: bool = True) -> Result:
    """vLLM's offline engine, on each case's lengths."""
    os.environ.update(environment(job))
    import vllm

    from experiments.benchmarks.speed.peers.pytorch import precision

    dtype = precision()
    engine = vllm.LLM(
        str(job.model),
        dtype=dtype,
        max_model_len=max(map(len, job.prompts)) + job.longest + 1,
        enforce_eager=eager,
        distributed_executor_backend="uni",
        generation_config="vllm",
        block_size=BLOCK,
        enable_prefix_caching=True,
        max_num_seqs=len(job.prompts) * job.group,
    )

    def generate(lengths: list[list[int]]) -> None:
        engine.reset_prefix_cache()  # as after an update
        wanted = [length for group in lengths for length in group]
        prompts = [{"prompt_token_ids": list(prompt)} for prompt in job.prompts for _ in range(job.group)]
        fixed = {"ignore_eos": not job.natural, "temperature": job.temperature, "detokenize": False}
        options = [vllm.SamplingParams(max_tokens=n, **fixed) for n in wanted]
        drawn = [
            len(answer.outputs[0].token_ids) for answer in engine.generate(prompts, options, use_tqdm=False)
        ]
        assert job.natural or drawn == wanted
        tokens.append(sum(drawn))

    tokens: list[int] = []
    seconds = {case: repeat(partial(generate, n), job.repeats) for case, n in job.lengths.items()}
    return Result(
        seconds, f"{version('vllm-cpu')}, {dtype}", {"tokens": statistics.mean(tokens[-job.repeats :])}
    )


compiled = partial(sample, eager=False)
