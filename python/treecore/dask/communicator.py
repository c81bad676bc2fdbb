"""Message passing between the workers of one fit.

Each worker stores its outgoing messages in a local Dask actor, from which the recipients fetch them.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, override
from weakref import WeakValueDictionary

from treecore._boosting.trainer import IterationResult
from treecore._utils.communicator import Communicator

_CANCELLATION_POLL_SECONDS = 0.2
_LOCAL_ACTORS: WeakValueDictionary[str, MessageActor] = WeakValueDictionary()  # the actors in this process, by name


class FitCancelledError(RuntimeError):
    """Raised on a worker when the fit has failed on another worker or on the client."""


class MessageActor:
    """A Dask actor that holds one worker's outgoing messages, keyed by sequence number and recipient rank.

    Other processes call the coroutines. The fit task on the same worker uses the remaining members directly.
    """

    def __init__(self, name: str) -> None:
        self.is_closed = False
        self.train_losses: list[float] = []
        self._messages: dict[tuple[int, int], Future[Any]] = {}
        self._lock = threading.Lock()
        _LOCAL_ACTORS[name] = self

    async def receive(self, sequence_number: int, recipient: int) -> Any:
        """Wait for a message, then remove and return it."""
        message = self._get_future(sequence_number, recipient)
        while not (message.done() or self.is_closed):
            await asyncio.wait([asyncio.wrap_future(message)], timeout=_CANCELLATION_POLL_SECONDS)
        if not message.done():
            raise FitCancelledError
        with self._lock:
            return self._messages.pop((sequence_number, recipient)).result()

    async def close(self) -> None:
        self.is_closed = True

    async def get_train_losses(self) -> list[float]:
        return self.train_losses.copy()

    def send(self, sequence_number: int, recipient: int, value: Any) -> None:
        self._get_future(sequence_number, recipient).set_result(value)

    def _get_future(self, sequence_number: int, recipient: int) -> Future[Any]:
        with self._lock:
            return self._messages.setdefault((sequence_number, recipient), Future())


class DaskCommunicator(Communicator):
    """One worker's communicator. `actors` holds a handle to each worker's actor, and `actor_name` names its own."""

    is_distributed = True

    def __init__(
        self, rank: int, actors: Sequence[Any], actor_name: str, partition_extents: Sequence[tuple[int, int]]
    ) -> None:
        self.rank = rank
        self.partition_extents = partition_extents
        self.local_actor = _LOCAL_ACTORS[actor_name]
        self._actors = actors
        self._sequence_number = 0

    @override
    def allreduce[T](self, value: T, merge: Callable[[T, T], T]) -> T:
        """Merge the values of all workers by recursive doubling.

        Recursive doubling needs 2**step_count participants. With pair_count = worker count - 2**step_count, the ranks
        below 2 * pair_count therefore form pairs, in which the even rank participates for both.
        """
        self._sequence_number += 1
        step_count = len(self._actors).bit_length() - 1
        pair_count = len(self._actors) - (1 << step_count)
        is_paired = self.rank < 2 * pair_count
        if is_paired and self.rank % 2:
            self._send(value, self.rank - 1)
            return self._receive(self.rank - 1)  # type: ignore[no-any-return]
        if is_paired:
            value = merge(value, self._receive(self.rank + 1))
        index = self.rank // 2 if is_paired else self.rank - pair_count  # the index among the participants
        for step in range(step_count):
            partner_index = index ^ (1 << step)
            partner_rank = partner_index + min(partner_index, pair_count)
            self._send(value, partner_rank)
            received = self._receive(partner_rank)
            value = merge(value, received) if index < partner_index else merge(received, value)
        if is_paired:
            self._send(value, self.rank + 1)
        return value

    def record_iteration(self, result: IterationResult) -> None:
        """Record a boosting iteration's loss for the client's progress bar. This is the fit's callback."""
        self.local_actor.train_losses.append(result.train_loss)

    def _send(self, value: Any, recipient: int) -> None:
        self.local_actor.send(self._sequence_number, recipient, value)

    def _receive(self, sender: int) -> Any:
        future = self._actors[sender].receive(self._sequence_number, self.rank)
        while not self.local_actor.is_closed:
            try:
                return future.result(timeout=_CANCELLATION_POLL_SECONDS)
            except TimeoutError:
                continue
        raise FitCancelledError
