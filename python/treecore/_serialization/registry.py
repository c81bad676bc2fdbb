"""The public estimator classes by name. They register themselves, so the serializer imports no estimator."""

from typing import Any, Literal

# Selects the layout of the "fit" record. "tree_ensemble" is for AdaBoost and the boosting tree.
type Family = Literal["single_tree", "forest", "tree_ensemble", "bagging", "voting", "gradient_boosting"]

ESTIMATOR_CLASSES: dict[str, type[Any]] = {}
FAMILIES: dict[str, Family] = {}


def register_estimator(cls: type, family: Family) -> None:
    """Let model files refer to `cls` by its name."""
    ESTIMATOR_CLASSES[cls.__name__] = cls
    FAMILIES[cls.__name__] = family


def is_registered(cls: type) -> bool:
    """Return whether `cls` is a public estimator class itself, and not a subclass of one."""
    return ESTIMATOR_CLASSES.get(cls.__name__) is cls


def get_registered_name(cls: type) -> str:
    """Return the name of the public estimator that `cls` is or derives from."""
    return next(filter(is_registered, cls.__mro__)).__name__


def create_estimator(name: str, attributes: dict[str, Any]) -> Any:
    """Return a public estimator with these instance attributes, without calling `__init__`."""
    estimator = object.__new__(ESTIMATOR_CLASSES[name])
    vars(estimator).update(attributes)
    return estimator
