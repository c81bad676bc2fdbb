"""A Cython caller of the native prediction API."""

from treecore.cython_api cimport Model, model_of, predict


def predict_in_batches(native, const double[:, ::1] rows, Py_ssize_t batch_size, double[:, ::1] out):
    cdef const Model* model = model_of(native)
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0] // batch_size):
            predict(model, &rows[i * batch_size, 0], batch_size, &out[i * batch_size, 0])
