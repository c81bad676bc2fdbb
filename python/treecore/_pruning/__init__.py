"""Cost-complexity pruning and reduced-error pruning."""
