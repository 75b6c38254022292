"""A task that is not Lean. From the repository's root:

plpo train plpo --task examples.own_task:Sums --model HuggingFaceTB/SmolLM2-135M-Instruct \
    --prompts 8 --max-response-tokens 24 --iterations 10 --out runs/sums
"""

from plpo_jax.task import Prompt, Score, Task


class Sums(Task):
    def prompts(self):
        return [Prompt(f"{a}+{b}", f"What is {a} + {b}?", data=a + b) for a in range(50) for b in range(50)]

    def score(self, prompt, responses):
        return [
            Score(float(response.text.rstrip(". \n").split()[-1:] == [str(prompt.data)]))
            for response in responses
        ]
