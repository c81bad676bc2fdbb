"""Export of a fitted model as an ONNX graph."""
