# Declares parallel_for, and the C++ types that its tasks can use without the GIL.

# `thread` is less than the thread_count of the call and unique among its running tasks, so it can index a workspace.
# A task must not call the Python API. Only the tasks of run_concurrently do so, after acquiring the GIL.
ctypedef void (*TaskFunction)(void* context, Py_ssize_t index, int thread) noexcept nogil

# Run task(context, index, thread) for each index in range(task_count). The caller must not hold the GIL.
cdef int parallel_for(TaskFunction task, void* context, Py_ssize_t task_count, int thread_count) except -1 nogil

# Return whether the enclosing parallel_for was cancelled. A long task must poll this, and return if it is True.
cdef bint is_cancelled() noexcept nogil


cdef extern from "<mutex>" nogil:
    cdef cppclass Mutex "std::mutex":  # The declaration in libcpp acquires the GIL, which a task must never do.
        void lock()
        bint try_lock()
        void unlock()


cdef extern from "<vector>" nogil:
    # A std::vector declared without `except +`. It may grow only inside a task, where parallel_for converts
    # std::bad_alloc to MemoryError.
    cdef cppclass TaskVector "std::vector" [T]:
        cppclass iterator:
            iterator operator+(size_t)
        T& operator[](size_t)
        iterator begin()
        void insert(iterator, const T&)
        T& back()
        T* data()
        void clear()
        void pop_back()
        void push_back(const T&)
        void resize(size_t)
        size_t size()


cdef extern from "<deque>" nogil:
    # A std::deque with the same restriction as TaskVector. Its items keep their addresses when it grows.
    cdef cppclass TaskDeque "std::deque" [T]:
        T& back()
        void push_back(const T&)
        void resize(size_t)
        size_t size()


cdef inline int choose_thread_count(Py_ssize_t work, Py_ssize_t min_work_per_thread, int max_threads) noexcept nogil:
    """Return the largest thread count, from 1 to `max_threads`, that gives each thread `min_work_per_thread`."""
    return max(1, min(max_threads, work // min_work_per_thread))
