"""Selection of the validation rows for `auto_tune`, `early_stopping` and `ccp_alpha="cv"`."""
