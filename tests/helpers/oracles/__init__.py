"""The test oracles are slow, simple NumPy reference implementations of the kernels."""
