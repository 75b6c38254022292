"""When a repaired proof replaces its original in training."""

from collections.abc import Sequence

from lean_bridge.repair import Repair
from plpo_jax.proving.settings import RepairRule


def worth_trying(rule: RepairRule, proved: Sequence[bool]) -> bool:
    """Eq. 8 of ProofAug+, the clause on the group: every original has failed."""
    return rule == "always" or (rule == "conditioned" and not any(proved))


def usable(rule: RepairRule, repair: Repair) -> bool:
    """Eq. 8, the clauses on the proof: it verifies, it is not flat, and it is as deep as the original."""
    structured = repair.depth_after > 1 and repair.depth_after >= repair.depth_before
    return repair.repaired and (rule == "always" or structured)
