import math

import numpy as np
import pytest

from plpo_jax.learner.learner import Measured
from plpo_jax.learner.packing import Sample
from plpo_jax.training import mismatch

TRAINER, ENGINE = np.array([0.5, 0.3, 0.2]), np.array([0.4, 0.5, 0.1])
SAMPLES = [
    Sample((0,), (token,), weight=0.5, old_logp=np.log([p]), engine_logp=np.log([q]))
    for token, (p, q) in enumerate(zip(TRAINER, ENGINE, strict=True))
]
SEEN = {sample.text: Measured(sample.old_logp, np.zeros(1)) for sample in SAMPLES}


def test_below_its_cap_the_correction_turns_the_engines_distribution_into_the_trainers():
    corrected, row = mismatch.correct(SAMPLES, 10)
    assert ENGINE * [sample.weight for sample in corrected] == pytest.approx(0.5 * TRAINER)
    assert row["mismatch/capped"] == 0


def test_the_cap_bounds_a_weight_and_a_repair_keeps_its_own():
    repair = Sample((0,), (1, 2), old_logp=np.log([0.1, 0.1]))
    far = Sample((0,), (1,), old_logp=np.zeros(1), engine_logp=np.array([-9999.0]))
    corrected, row = mismatch.correct([*SAMPLES, repair, far], 1.5)
    assert [sample.weight for sample in corrected] == pytest.approx([0.625, 0.3, 0.75, 1, 1.5])
    assert row["mismatch/capped"] == 2


def test_without_a_cap_the_mismatch_is_only_logged():
    assert mismatch.correct(SAMPLES, None) == (SAMPLES, {})
    gap = pytest.approx(math.log(1.25 / 0.6 * 2) / 3)
    assert mismatch.measure(SAMPLES, SEEN) == {"mismatch/token": gap, "mismatch/sequence": gap}
