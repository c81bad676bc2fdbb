"""The public estimators, their base classes and their mixins."""
