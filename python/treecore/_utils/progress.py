"""The progress bar that an ensemble shows during `fit`."""

from typing import Self

from treecore._utils.validation import check_flag


class ProgressBar:
    """A context manager that shows a progress bar on stderr. Its methods do nothing unless `verbose` is true."""

    def __init__(self, verbose: object, total: int | None, unit: str, stage: str | None = None) -> None:
        self._bar = None
        if check_flag("verbose", verbose):
            from tqdm import tqdm  # This import is slow.

            # By default, tqdm learns from a fast stage to skip updates, which would freeze the bar in a slower one.
            self._bar = tqdm(desc=stage, total=total, unit=unit, miniters=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def start_stage(self, stage: str, total: int) -> None:
        """Restart the bar with the label `stage`, for at most `total` units."""
        if self._bar is not None:
            self._bar.set_description(stage, refresh=False)
            self._bar.set_postfix(refresh=False)
            self._bar.reset(total)

    def advance(self, count: int, **losses: float | None) -> None:
        """Advance the bar by `count` units, and show each of `losses` that is not None."""
        if self._bar is not None:
            known_losses = {name: f"{loss:.5g}" for name, loss in losses.items() if loss is not None}
            self._bar.set_postfix(known_losses, refresh=False)
            self._bar.update(count)
