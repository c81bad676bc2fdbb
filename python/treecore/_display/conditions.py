"""The condition that a row must satisfy to take a branch, or a whole path, and its text."""

import datetime as dt
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, override

import numpy as np

from treecore._data.schema import NUMBER_FEATURE, CategoricalFeature, Feature, NumericFeature, OrdinalFeature
from treecore._display.formatting import convert_to_time_zone, decode_number, format_value
from treecore._model.padded_thresholds import PADDED_PRECISION, remove_padding

_SHORT_LIST_LENGTH = 3  # Up to this many categories are listed as "in", even if the "not in" list would be shorter.


@dataclass(frozen=True)
class Condition:
    """A condition on one feature, expressed in the original values of that feature.

    `str(condition)` returns the text that `to_text` shows.

    Attributes
    ----------
    feature : hashable
        The name of the column, or its index if the training data had no column names.
    above, at_most : object or None
        The exact bounds of the condition `above < x <= at_most`, or None for an unbounded side. For an ordered
        categorical feature they are categories, and `levels` lists the categories between them.
    levels : tuple or None
        The only known categories that satisfy the condition. It is empty if only missing values satisfy it, also for a
        numeric feature.
    excluded : tuple
        The categories that do not satisfy the condition, if `levels` is None.
    unseen : bool
        Whether an unknown category, which was not seen in `fit`, satisfies the condition.
    gaps : float
        The fraction of a row with a missing value that satisfies the condition. It is 0 or 1, except in ID3 and C4.5.
    """

    feature: Hashable
    above: Any = None
    at_most: Any = None
    levels: tuple[Any, ...] | None = None
    excluded: tuple[Any, ...] = ()
    unseen: bool = False
    gaps: float = 0
    text: str = field(default="", repr=False, compare=False)

    @override
    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class EncodedCondition:
    """A condition on the encoded values of one feature. The default condition accepts every value.

    A number must satisfy `lower < x <= upper`. A category code must be in `codes`, or with `is_negated` not in `codes`.
    """

    lower: float | None = None
    upper: float = math.inf
    codes: frozenset[int] = frozenset()
    is_negated: bool = True
    accepts_unknown: bool = True
    missing_fraction: float = 1

    def __and__(self, other: EncodedCondition) -> EncodedCondition:
        if self.is_negated:
            codes = self.codes | other.codes if other.is_negated else other.codes - self.codes
        else:
            codes = self.codes - other.codes if other.is_negated else self.codes & other.codes
        return EncodedCondition(
            max((bound for bound in (self.lower, other.lower) if bound is not None), default=None),
            min(self.upper, other.upper),
            codes,
            self.is_negated and other.is_negated,
            self.accepts_unknown and other.accepts_unknown,
            self.missing_fraction * other.missing_fraction,
        )


@dataclass(frozen=True)
class ConditionDecoder:
    """Converts the encoded conditions of one feature to Conditions.

    The private methods return an empty `text` if the condition only separates missing values from all others.
    """

    key: Hashable
    name: str
    feature: Feature
    precisions: dict[float, int]  # by threshold, the nodes' `precision`: its significant bits, or 0 for all bits
    # Whether a row with a missing value is distributed over all branches (ID3 and C4.5). One note for the whole tree
    # then describes missing values, instead of each condition.
    is_fractional: bool

    def decode(self, encoded: EncodedCondition, max_categories: int | None = None) -> Condition:
        """Return the Condition for `encoded`. Its text lists at most `max_categories` categories."""
        if isinstance(self.feature, CategoricalFeature):
            condition = self._decode_nominal(encoded, self.feature, max_categories)
        elif isinstance(self.feature, OrdinalFeature):
            condition = self._decode_ordinal(encoded, self.feature)
        else:
            condition = self._decode_numeric(encoded, self.feature or NUMBER_FEATURE)
        if not (text := condition.text):
            text = f"{self.name} is {'missing' if encoded.missing_fraction else 'not missing'}"
        elif encoded.missing_fraction and not self.is_fractional:
            text += " or missing"
        return replace(condition, gaps=encoded.missing_fraction, text=text)

    def _decode_nominal(self, encoded: EncodedCondition, feature: CategoricalFeature, limit: int | None) -> Condition:
        codes = encoded.codes
        if encoded.is_negated:
            is_short = bool(codes) and 0 < len(feature.categories) - len(codes) <= max(len(codes), _SHORT_LIST_LENGTH)
            if encoded.accepts_unknown and not is_short:
                excluded = _decode_categories(feature, sorted(codes))
                text = self._format_set(excluded, "!=", "not in", limit)
                return Condition(self.key, excluded=excluded, unseen=True, text=text)
            codes = frozenset(range(len(feature.categories))) - codes
        accepted = _decode_categories(feature, sorted(codes))
        text = self._format_set(accepted, "=", "in", limit)
        return Condition(self.key, levels=accepted, unseen=encoded.accepts_unknown, text=text)

    def _decode_ordinal(self, encoded: EncodedCondition, feature: OrdinalFeature) -> Condition:
        category_count = len(feature.categorical.categories)
        bounds = np.clip([-1 if encoded.lower is None else encoded.lower, encoded.upper], -1, category_count - 1)
        start, stop = (math.floor(bound) + 1 for bound in bounds)
        if not (accepted := _decode_categories(feature.categorical, range(start, stop))):
            return Condition(self.key, levels=())
        above = _decode_categories(feature.categorical, [start - 1])[0] if start else None
        at_most = accepted[-1] if stop < category_count else None
        text = self._format_range(*(None if bound is None else format_value(bound) for bound in (above, at_most)))
        return Condition(self.key, above, at_most, accepted, unseen=start <= feature.unknown_position < stop, text=text)

    def _decode_numeric(self, encoded: EncodedCondition, feature: NumericFeature) -> Condition:
        if encoded.lower is not None and encoded.lower >= encoded.upper:
            return Condition(self.key, levels=())
        thresholds = encoded.lower, None if encoded.upper == math.inf else encoded.upper
        above, at_most = (None if x is None else decode_number(x, feature) for x in thresholds)
        text = self._format_range(*(None if x is None else self._format_threshold(x, feature) for x in thresholds))
        if text and feature.subtype == "boolean":
            text = f"{self.name} = {at_most is None}"
        return Condition(self.key, above, at_most, text=text)

    def _format_threshold(self, threshold: float, feature: NumericFeature) -> str:
        value, precision = decode_number(threshold, feature), self.precisions[threshold]
        if feature.subtype == "day" and isinstance(value, dt.datetime):
            return format_value(value.date())
        if precision == PADDED_PRECISION:  # C4.5 shows the training value below its padded threshold.
            return format_value(float(remove_padding(np.array(threshold))))
        if precision == 0 or not math.isfinite(threshold):
            return format_value(value)
        # Show six significant digits, or more if the node's precision in bits or the first decimal requires them.
        first_decimal = len(f"{threshold:.0f}") + 1 if abs(threshold) < 1e15 else 0
        return format_value(value, max(6, math.ceil(precision * math.log10(2)) + 1, first_decimal))

    def _format_range(self, lower: str | None, upper: str | None) -> str:
        if upper is None:
            return "" if lower is None else f"{self.name} > {lower}"
        return f"{self.name} <= {upper}" if lower is None else f"{lower} < {self.name} <= {upper}"

    def _format_set(self, categories: tuple[Any, ...], scalar_operator: str, operator: str, limit: int | None) -> str:
        if len(categories) <= 1:
            return f"{self.name} {scalar_operator} {format_value(categories[0])}" if categories else ""
        items = [*map(format_value, categories[:limit])]
        if len(items) < len(categories):
            items.append(f"and {len(categories) - len(items)} more")
        return f"{self.name} {operator} {{{', '.join(items)}}}"


def _decode_categories(feature: CategoricalFeature, codes: Iterable[int]) -> tuple[Any, ...]:
    return tuple(convert_to_time_zone(feature.categories[code], feature.time_zone) for code in codes)
