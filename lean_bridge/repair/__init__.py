"""ProofAug: keep what is right in a broken proof, and close the rest with automation."""

from lean_bridge.repair.proofaug import Repair, repair

__all__ = ["Repair", "repair"]
