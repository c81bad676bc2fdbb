"""Argument checks and result types of treecore.kernels."""
