"""The training algorithm of gradient boosting. It is configured by `BoostingParams`, and imports no estimator."""
