"""Display of a fitted tree with its feature, category and class names: as text, rules, DOT, HTML or a plot."""
