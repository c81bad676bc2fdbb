"""Concurrent execution of one task on each worker that holds rows. If one task fails, all are cancelled."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Client, Future, get_worker, secede, wait

from treecore.dask.communicator import DaskCommunicator, FitCancelledError, MessageActor
from treecore.dask.partitions import Partition, RemotePartition, cancel_on_exit

type WorkerFunction = Callable[[DaskCommunicator, list[Partition], int], Any]  # the int is the worker's thread count
type _ProgressCallback = Callable[[list[float]], object] | None

_STATUS_POLL_SECONDS = 0.5


def run_on_workers(
    client: Client, function: WorkerFunction, partitions: list[RemotePartition], report_progress: _ProgressCallback
) -> Any:
    """Call `function` on each worker with its local partitions, and return the result of rank 0.

    `report_progress` is called periodically with the training loss of each iteration that rank 0 has finished.
    """
    partitions_by_worker = _group_by_worker(client, partitions)
    workers = [*partitions_by_worker]
    actor_names = [f"treecore-messages-{uuid.uuid4().hex}" for _ in workers]
    with cancel_on_exit(client) as futures:
        for name, worker in zip(actor_names, workers, strict=True):
            futures.append(client.submit(MessageActor, name, key=name, actor=True, workers=[worker]))
        actor_futures = [*futures]
        actors = _wait_for_results(client, workers, actor_futures)

        def poll_progress() -> None:
            if report_progress:
                report_progress(actors[0].get_train_losses().result(timeout=_STATUS_POLL_SECONDS))

        try:
            for rank, (worker, local_partitions) in enumerate(partitions_by_worker.items()):
                extents = [(partition.row_offset, partition.row_count) for partition in local_partitions]
                task = partial(_run_task, function, rank, actor_names[rank], extents)
                inputs = [partition.future for partition in local_partitions]
                key = f"treecore-fit-{uuid.uuid4().hex}"
                futures.append(client.submit(task, actor_futures, inputs, key=key, workers=[worker]))
            return _wait_for_results(client, workers, futures[len(actor_futures) :], poll_progress)[0]
        except BaseException:
            for actor in actors:
                with suppress(RuntimeError):  # raised if the actor's worker was lost
                    actor.close()
            raise


def _group_by_worker(client: Client, partitions: list[RemotePartition]) -> dict[str, list[RemotePartition]]:
    """Return each worker's partitions in row order. A replicated partition goes to the worker that has the fewest."""
    workers_by_key = client.who_has([partition.future for partition in partitions])
    groups: dict[str, list[RemotePartition]] = {}
    for partition in partitions:
        if not (workers := workers_by_key[partition.future.key]):
            raise _create_lost_worker_error("A worker")
        groups.setdefault(min(workers, key=lambda worker: len(groups.get(worker, ()))), []).append(partition)
    return groups


def _run_task(
    function: WorkerFunction,
    rank: int,
    actor_name: str,
    extents: list[tuple[int, int]],
    actors: list[Any],
    partitions: list[Partition],
) -> Any:
    secede()  # otherwise two concurrent fits could deadlock, each holding a worker thread that the other needs
    communicator = DaskCommunicator(rank, actors, actor_name, extents)
    try:
        result = function(communicator, partitions, get_worker().state.nthreads)
    except BaseException:
        communicator.local_actor.is_closed = True
        raise
    return result if rank == 0 else None


def _wait_for_results(
    client: Client, workers: Sequence[str], tasks: list[Future], on_poll: Callable[[], object] | None = None
) -> Any:
    """Return the results of `tasks`. This polls, because Dask would wait forever for a task pinned to a lost worker."""
    while True:
        # OSError includes TimeoutError. The cause of any other error is diagnosed below.
        with suppress(CancelledError, OSError, RuntimeError):
            if on_poll:
                on_poll()
            wait(tasks, timeout=_STATUS_POLL_SECONDS)
        statuses = {task.status for task in tasks}  # read once, because another thread updates them
        if statuses == {"finished"}:
            return client.gather(tasks)
        errors = [task.exception() for task in tasks if task.status == "error"]
        if lost_workers := set(workers) - client.nthreads().keys():
            raise _create_lost_worker_error(f"The worker {min(lost_workers)}")
        if root_causes := [error for error in errors if not isinstance(error, FitCancelledError | OSError)]:
            raise root_causes[0]
        if "pending" not in statuses or statuses & {"cancelled", "lost"}:
            raise _create_lost_worker_error("A worker or its connection") from next(iter(errors), None)


def _create_lost_worker_error(subject: str) -> RuntimeError:
    return RuntimeError(f"{subject} was lost during the fit, so some partitions are unavailable. Call fit again.")
