"""Export of fitted models to ONNX and SQL. Both exporters read one `ExportModel`."""
