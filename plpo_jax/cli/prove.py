import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path

import tyro

from plpo_jax.proving.attempting import ProveRun

log = logging.getLogger(__name__)

COMMON = "out in_place seconds steps lean_project model endpoint samples prompt_file max_response_tokens"


@dataclass(frozen=True, kw_only=True)
class Options(ProveRun):
    """Fill in each sorry of a Lean file, and print {name, line, proved, proof, seconds} for each, in order."""

    file: tyro.conf.Positional[Path]
    """It must compile, apart from its holes. The Lake project around it is found, and must be built."""


def run(options: Options) -> None:
    proved = []
    for result in options.execute():
        print(json.dumps(asdict(result), ensure_ascii=False), flush=True)
        proved.append(result.proved)
    log.info("Filled in %d of %d holes", sum(proved), len(proved))
