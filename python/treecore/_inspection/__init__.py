"""Model inspection: SHAP values, permutation importance and partial dependence."""
