from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Install Lean if none is found, build the worker in the cache folder, and list what was found."""


def run(options: Options) -> None:
    import jax

    from lean_bridge import toolchain
    from vampire_bridge.provers.discovery import installed
    from vampire_bridge.settings import ProverSettings

    lean, devices = toolchain.setup(), jax.devices()
    print(f"Lean     {lean.version} in {lean.root}")
    print(f"Worker   {lean.worker}")
    print(f"Devices  {len(devices)} x {devices[0].device_kind} (JAX {jax.__version__})")
    provers = [f"{prover.version} at {prover.executable}" for prover in installed(ProverSettings())]
    print(f"Provers  {'; '.join(provers) or 'none; `plpo lemmas` needs Vampire or E'}")
