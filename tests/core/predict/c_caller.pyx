"""This extension predicts from C, using only treecore.h and the capsule of a native model."""

import numpy as np

cdef extern from *:
    """
    #include "treecore.h"

    static int predict_in_c(PyObject *capsule, const double *rows, Py_ssize_t row_count, double *out) {
        const treecore_model *model = (const treecore_model *)PyCapsule_GetPointer(capsule, TREECORE_MODEL_CAPSULE);
        if (!model) return -1;
        Py_BEGIN_ALLOW_THREADS
        treecore_predict(model, rows, row_count, out);
        Py_END_ALLOW_THREADS
        return 0;
    }
    """
    int predict_in_c(capsule, const double* rows, Py_ssize_t row_count, double* out) except -1


def predict(capsule, const double[:, ::1] rows, Py_ssize_t output_count):
    cdef double[:, ::1] out = np.empty((rows.shape[0], output_count))
    predict_in_c(capsule, &rows[0, 0], rows.shape[0], &out[0, 0])
    return out.base
