"""Protects the fitted attributes that only describe the model: changing one would not change the predictions."""

import copy
from typing import Any, NoReturn, override

READ_ONLY_ATTRIBUTES = frozenset({"estimators_", "named_estimators_", "estimator_weights_", "n_estimators_", "tree_"})


class ReadOnlyError(TypeError, ValueError, AttributeError):
    """Raised by an attempt to change a read-only fitted attribute."""

    @classmethod
    def for_attribute(cls, name: str) -> ReadOnlyError:
        return cls(
            f"{name} is read-only: changing it would not change the predictions consistently. To get another "
            "model, call fit with other parameters, or with warm_start=True to add trees."
        )


class EstimatorList(list[Any]):
    """The read-only `estimators_` of a tree ensemble. Slicing, copying or pickling it gives an ordinary list."""

    def _raise_read_only(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ReadOnlyError.for_attribute("estimators_")

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _raise_read_only
    append = extend = insert = pop = remove = clear = sort = reverse = _raise_read_only

    def __deepcopy__(self, memo: dict[int, Any]) -> EstimatorList:
        return EstimatorList(copy.deepcopy(estimator, memo) for estimator in self)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([*self],)
