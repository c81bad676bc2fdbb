"""Fitted models and fitted state, which the estimators, the serializer and the exporters share."""
