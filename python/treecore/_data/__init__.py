"""Input validation and encoding: converts any X, y and sample_weight to the arrays that the kernels read."""
