"""Limits on the size of the input. Each is checked before the work that depends on it."""

from treecore._core.data.feature_matrix import MAX_ROW_COUNT
from treecore._utils.cgroups import get_memory_limit

MAX_COLUMN_COUNT = 2**24
MAX_CATEGORY_COUNT = 2**24
MAX_CLASS_COUNT = 100_000
# Gini can split off one class at a time, and every node of that chain stores all remaining classes: O(classes**2).
MAX_CART_CLASS_COUNT = 10_000
MAX_BOOSTING_CLASS_COUNT = 1_000  # every class needs one tree in each iteration
_MAX_UNCHECKED_BYTES = 1 << 26  # smaller allocations do not justify reading the cgroup files


def check_shape(shape: tuple[int, int], input_name: str) -> tuple[int, int]:
    """Return `shape`, or raise ValueError if the input is empty or too large."""
    if 0 in shape:
        axis = "feature" if shape[0] else "sample"
        raise ValueError(f"{input_name} has 0 {axis}(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > MAX_ROW_COUNT:
        raise ValueError(f"{input_name} has {shape[0]:,} rows; pass at most {MAX_ROW_COUNT:,} rows per call.")
    if shape[1] > MAX_COLUMN_COUNT:
        raise ValueError(f"{input_name} has {shape[1]:,} columns; pass at most {MAX_COLUMN_COUNT:,} columns.")
    return shape


def check_category_count(category_count: int, input_name: str) -> None:
    if category_count > MAX_CATEGORY_COUNT:
        raise ValueError(
            f"{input_name} has {category_count:,} categories; the limit is {MAX_CATEGORY_COUNT:,}. Drop the column, "
            "or merge rare categories."
        )


def check_class_count(class_count: int, limit: int = MAX_CLASS_COUNT, model_name: str = "any classifier") -> None:
    if class_count > limit:
        alternative = "" if class_count > MAX_CLASS_COUNT else ", or use RandomForestClassifier"
        raise ValueError(
            f"y has {class_count:,} classes; the limit for {model_name} is {limit:,}. If y is continuous, use a "
            f"regressor. Otherwise merge rare classes{alternative}."
        )


def check_memory(required_bytes: int, description: str) -> None:
    """Raise MemoryError if `required_bytes` exceeds the memory of the machine or container.

    Linux overcommits memory, so the allocation itself would succeed and the process would be killed on first use.
    """
    if required_bytes > _MAX_UNCHECKED_BYTES and required_bytes > (limit := get_memory_limit()):
        raise MemoryError(
            f"{description} would take at least {required_bytes / 2**30:.1f} GiB, but the memory limit of this "
            f"process is {limit / 2**30:.1f} GiB. Reduce the size of X, or raise the limit."
        )
