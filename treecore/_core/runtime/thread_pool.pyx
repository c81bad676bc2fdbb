"""The work-stealing thread pool that runs all parallel code.

Each thread has a queue of task indices. A thread pops from the front of its own queue, so that consecutive parallel_for
calls give it the same data, and then steals from the back of the other queues. The calling thread runs tasks too. It
waits until all tasks have finished, not until all workers have arrived, so a worker that the operating system does not
schedule causes no delay.
"""

import os

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libcpp.atomic cimport atomic

from treecore._core.runtime.primitives cimport spin_pause


cdef extern from * nogil:
    """
    #include <chrono>
    #include <condition_variable>
    #include <exception>
    #include <mutex>
    #include <thread>
    using std::chrono::microseconds;

    static int64_t get_time_us() { return std::chrono::steady_clock::now().time_since_epoch() / microseconds(1); }
    static void sleep_us(int64_t duration) { std::this_thread::sleep_for(microseconds(duration)); }
    static bool try_start_thread(void (*function)(int), int thread)
    { try { std::thread(function, thread).detach(); return true; } catch (...) { return false; } }
    static bool try_run_task(void (*task)(void*, Py_ssize_t, int), void* context, Py_ssize_t index, int thread)
    { try { task(context, index, thread); return true; } catch (const std::bad_alloc&) { return false; } }
    static thread_local struct { bool is_worker, is_interrupted; int64_t next_signal_check_us; } thread_state;
    """
    int64_t get_time_us() noexcept
    void sleep_us(int64_t duration) noexcept
    # glibc allocates a thread's exception state on first use, and aborts the process if that allocation fails.
    # This call forces the allocation before a task can run out of memory.
    void allocate_exception_state "std::current_exception"() noexcept
    void yield_thread "std::this_thread::yield"() noexcept
    bint try_start_thread(void (*function)(int) noexcept nogil, int thread) noexcept
    bint try_run_task(TaskFunction task, void* context, Py_ssize_t index, int thread) noexcept  # False if out of memory

    bint is_worker "thread_state.is_worker"
    bint is_interrupted "thread_state.is_interrupted"  # a signal handler has raised an exception
    int64_t next_signal_check_us "thread_state.next_signal_check_us"

    # The declaration in libcpp acquires the GIL to report errors, which a worker must never do.
    cdef cppclass ConditionVariable "std::condition_variable_any":
        void wait(Mutex&)
        void notify_all()


cdef extern from "Python.h":
    int PyErr_CheckSignals()  # declared without `except`, so that the handler's exception stays pending


cdef enum:
    MAX_THREADS = 256
    SPIN_DURATION_US = 300  # longer than the Python code between two boosting iterations
    SPINS_PER_YIELD = 256  # a few microseconds
    POLL_INTERVAL_US = 50  # the calling thread's polling interval after it has stopped spinning
    SIGNAL_CHECK_INTERVAL_US = 50_000
    WORKER_STARTUP_BYTES = 1 << 16  # free memory that a new worker needs for its thread-local variables
    # A queue is one atomic word. From the lowest bits up, it holds the front index, the back index and the call's
    # thread_count. _pop_task rejects a worker with thread >= thread_count, which can arrive late from an earlier call
    # that had more threads.
    INDEX_BITS = 27
    INDEX_MASK = (1 << INDEX_BITS) - 1


cdef cppclass PaddedAtomic:
    atomic[int64_t] value
    char[120] padding  # prevents false sharing within a pair of cache lines


cdef cppclass ThreadPool:
    PaddedAtomic[MAX_THREADS] queues
    PaddedAtomic generation  # incremented by each parallel call
    PaddedAtomic unfinished_count
    TaskFunction task
    void* context
    atomic[int] thread_count  # the thread count of the current call
    atomic[int] is_cancelled
    atomic[int] is_in_use
    atomic[int] sleeping_count
    atomic[int] worker_count
    atomic[int] is_worker_starting
    Mutex mutex
    ConditionVariable generation_changed


cdef ThreadPool* pool


def _create_pool():
    """Create the pool. A forked child needs a new one: it has no workers, and the old mutex may stay locked."""
    global pool
    pool = new ThreadPool()


_create_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_create_pool)


cdef int parallel_for(TaskFunction task, void* context, Py_ssize_t task_count, int thread_count) except -1 nogil:
    global is_interrupted
    cdef bint is_complete
    thread_count = min(thread_count, task_count, MAX_THREADS)
    # While another Python thread is using the pool, this call runs serially.
    if thread_count > 1 and task_count <= INDEX_MASK and not pool.is_in_use.exchange(True):
        _start_workers(thread_count - 1)
        is_complete = _run_in_parallel(task, context, task_count, thread_count)
        pool.is_in_use.store(False)
    else:
        is_complete = _run_serially(task, context, task_count)
    if is_interrupted:
        is_interrupted = False
        return -1
    if not is_complete:
        raise MemoryError
    return 0


def run_concurrently(functions):
    """Call each function on its own thread, if one is available. A function should do most work without the GIL."""
    cdef list errors = []
    cdef tuple context = (list(functions), errors)
    cdef int function_count = len(context[0])
    try:
        with nogil:
            parallel_for(_call_function_task, <void*>context, function_count, function_count)
    except MemoryError:  # parallel_for also raises MemoryError if a function's exception has cancelled the call
        if not errors:
            raise
    if errors:
        raise errors[0]


cdef void _call_function_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    with gil:
        functions, errors = <tuple>context
        try:
            if not errors:
                functions[index]()
        except BaseException as error:
            errors.append(error)
            if pool.task == _call_function_task and pool.context == context and pool.is_in_use.load():
                pool.is_cancelled.store(True)


cdef bint is_cancelled() noexcept nogil:
    global is_interrupted, next_signal_check_us
    if is_worker:
        return pool.is_cancelled.load()
    if not is_interrupted and get_time_us() >= next_signal_check_us:
        allocate_exception_state()
        with gil:
            is_interrupted = PyErr_CheckSignals() != 0
        next_signal_check_us = get_time_us() + SIGNAL_CHECK_INTERVAL_US
    return is_interrupted


cdef bint _run_serially(TaskFunction task, void* context, Py_ssize_t task_count) noexcept nogil:
    """Run the tasks on the calling thread, and return whether all of them completed."""
    cdef Py_ssize_t index
    for index in range(task_count):
        if is_cancelled() or not try_run_task(task, context, index, 0):
            return False
    return True


cdef bint _run_in_parallel(TaskFunction task, void* context, Py_ssize_t task_count, int thread_count) noexcept nogil:
    """Run the tasks on the calling thread and the workers, and return whether all of them completed."""
    cdef int64_t thread, front, back
    pool.task = task
    pool.context = context
    pool.is_cancelled.store(False)
    pool.thread_count.store(thread_count)
    pool.unfinished_count.value.store(task_count)
    for thread in range(thread_count):
        front, back = task_count * thread // thread_count, task_count * (thread + 1) // thread_count
        pool.queues[thread].value.store((<int64_t>thread_count << INDEX_BITS | back) << INDEX_BITS | front)
    pool.generation.value.fetch_add(1)
    if pool.sleeping_count.load():
        pool.mutex.lock()
        pool.generation_changed.notify_all()
        pool.mutex.unlock()

    _run_queued_tasks(0)
    cdef int64_t wait_start_us = get_time_us()
    while not _spin_until(&pool.unfinished_count.value, 0, is_equal=True):
        if is_cancelled():
            pool.is_cancelled.store(True)
        if get_time_us() - wait_start_us > SPIN_DURATION_US:
            sleep_us(POLL_INTERVAL_US)
    return not pool.is_cancelled.load()


cdef bint _spin_until(atomic[int64_t]* counter, int64_t value, bint is_equal) noexcept nogil:
    """Spin until (counter == value) equals `is_equal`. On timeout, yield to other threads and return False."""
    cdef int _
    for _ in range(SPINS_PER_YIELD):
        if (counter.load() == value) == is_equal:
            return True
        spin_pause()
    yield_thread()
    return False


cdef void _run_queued_tasks(int thread) noexcept nogil:
    """Run tasks until every queue is empty. The parallel call cannot return while this thread holds a task."""
    cdef int offset, thread_count = pool.thread_count.load()
    cdef Py_ssize_t index, finished_count = 0
    for offset in range(thread_count):
        while (index := _pop_task((thread + offset) % thread_count, thread)) >= 0:
            if not pool.is_cancelled.load():
                if is_cancelled() or not try_run_task(pool.task, pool.context, index, thread):
                    pool.is_cancelled.store(True)
            finished_count += 1
    if finished_count:
        pool.unfinished_count.value.fetch_sub(finished_count)


cdef Py_ssize_t _pop_task(int owner, int thread) noexcept nogil:
    """Remove a task from the queue of `owner` and return its index, or -1 if there is none for `thread`."""
    cdef int64_t front, back, new_queue, queue = pool.queues[owner].value.load()
    while True:
        front, back = queue & INDEX_MASK, queue >> INDEX_BITS & INDEX_MASK
        if front == back or thread >= queue >> 2 * INDEX_BITS:
            return -1
        new_queue = queue + 1 if owner == thread else queue - (1 << INDEX_BITS)
        if pool.queues[owner].value.compare_exchange_weak(queue, new_queue):
            return front if owner == thread else back - 1


cdef void _start_workers(int worker_count) noexcept nogil:
    """Grow the pool to `worker_count` workers. If one fails to start, the other threads steal its tasks."""
    cdef int thread
    for thread in range(pool.worker_count.load() + 1, worker_count + 1):
        pool.is_worker_starting.store(True)
        if not try_start_thread(_run_worker, thread):
            return
        while pool.is_worker_starting.load():  # wait, so as not to allocate the memory that the worker found free
            yield_thread()
        if pool.worker_count.load() < thread:
            return


cdef void _run_worker(int thread) noexcept nogil:
    """Run a worker, unless memory is so low that the first use of a thread-local variable would abort the process."""
    global is_worker
    cdef atomic[size_t] probe  # atomic, so that the compiler does not remove the allocation
    probe.store(<size_t>malloc(WORKER_STARTUP_BYTES))
    cdef bint has_memory = probe.load() != 0
    free(<void*>probe.load())
    if has_memory:
        is_worker = True
        allocate_exception_state()
        pool.worker_count.store(thread)
    pool.is_worker_starting.store(False)
    if has_memory:
        _run_worker_loop(thread)


cdef void _run_worker_loop(int thread) noexcept nogil:
    """Run the tasks of each call. Between calls, spin for SPIN_DURATION_US and then sleep."""
    cdef int64_t generation, last_active_us = get_time_us()
    while True:
        generation = pool.generation.value.load()
        if thread < pool.thread_count.load():
            _run_queued_tasks(thread)
            last_active_us = get_time_us()
        while get_time_us() - last_active_us < SPIN_DURATION_US:
            if _spin_until(&pool.generation.value, generation, is_equal=False):
                break
        if pool.generation.value.load() == generation:
            _sleep_until_next_generation(generation)


cdef void _sleep_until_next_generation(int64_t generation) noexcept nogil:
    pool.mutex.lock()
    pool.sleeping_count.fetch_add(1)
    while pool.generation.value.load() == generation:
        pool.generation_changed.wait(pool.mutex)
    pool.sleeping_count.fetch_sub(1)
    pool.mutex.unlock()
