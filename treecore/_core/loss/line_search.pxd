from treecore._core.runtime.thread_pool cimport TaskVector


cdef cppclass ResidualBuffer:  # The residuals of one leaf. Each thread has its own buffer.
    TaskVector[double] storage
    double* values
    double* weights  # NULL if all are 1
    Py_ssize_t count
    char[128] padding  # prevents false sharing


cdef class LineSearch:
    cdef const double[::1] targets
    cdef double quantile, huber_delta

    # Return the leaf value that minimizes the loss of the residuals. Call it inside a thread pool task.
    cdef double compute_leaf_value(self, ResidualBuffer* residuals) noexcept nogil


cdef inline void resize_residual_buffer(ResidualBuffer* residuals, Py_ssize_t count, bint is_weighted) noexcept nogil:
    """Allocate `count` residuals and weights, each followed by the 2 * count doubles that find_quantile needs."""
    cdef size_t size = 3 * count * (1 + is_weighted)
    if residuals.storage.size() < size:
        residuals.storage.clear()
        residuals.storage.resize(size)
    residuals.count = count
    residuals.values = residuals.storage.data()
    residuals.weights = residuals.values + 3 * count if is_weighted else NULL
