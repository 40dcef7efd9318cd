"""ONNX from the very functions that predict, by way of the StableHLO that `jax.export` gives."""
