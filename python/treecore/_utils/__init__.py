"""Utilities that depend on no other Python package of treecore."""
