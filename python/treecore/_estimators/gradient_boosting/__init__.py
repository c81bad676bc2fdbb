"""The gradient boosting estimators. They read the arguments of `fit`, and train with `treecore._boosting`."""
