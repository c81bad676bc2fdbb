"""The errors for an invalid model file. Each gives the cause and the remedy."""

CORRUPT_MESSAGE = "it is corrupt ({}). Use another copy, or fit the model again."


class FormatError(Exception):
    """An invalid model file. The message continues the sentence "Cannot load <file>: "."""


def require(condition: object, problem: str) -> None:
    """Report the file as corrupt unless `condition` is true."""
    if not condition:
        raise FormatError(CORRUPT_MESSAGE.format(problem))


def require_field(condition: object, name: str, value: object, expected: str) -> None:
    """Report the file as corrupt unless `condition` is true for the field `name`, which has this `value`."""
    if not condition:
        raise FormatError(CORRUPT_MESSAGE.format(f"{name} is {value!r:.60}, but must be {expected}"))


def create_version_error(feature: str) -> FormatError:
    return FormatError(f"it has {feature}, which this version of treecore does not support. Upgrade treecore.")
