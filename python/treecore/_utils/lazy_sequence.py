"""A sequence whose items are created on access."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, override


@dataclass(frozen=True, eq=False, repr=False)
class LazySequence[Item](Sequence[Item]):
    """The item at each index is `make_item(sources[index])`. Items are not cached."""

    make_item: Callable[[Any], Item]
    sources: Sequence[Any]

    @override
    def __len__(self) -> int:
        return len(self.sources)

    @override
    def __getitem__(self, index: Any) -> Any:
        source = self.sources[index]
        return [*map(self.make_item, source)] if isinstance(index, slice) else self.make_item(source)

    @override
    def __repr__(self) -> str:
        return f"<Sequence of {len(self)} trees>"
