"""The `plpo` command, the presets and the benchmarks."""
