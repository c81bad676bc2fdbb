/* Prediction from C or C++. There is no library to link: a fitted estimator's native() provides a treecore_model. */
#ifndef TREECORE_H
#define TREECORE_H

#include <stddef.h>

/* The name of the handle's capsule, for PyCapsule_GetPointer. */
#define TREECORE_MODEL_CAPSULE "treecore.model"

/* A model is valid as long as its handle or capsule is alive. Later versions only append fields to this struct. */
typedef struct treecore_model {
    ptrdiff_t n_features;
    ptrdiff_t n_outputs;
    void (*predict)(const struct treecore_model *model, const double *rows, ptrdiff_t n_rows, double *out);
} treecore_model;

/* Reads n_rows * n_features values in row-major order from `rows`, and writes n_rows * n_outputs values to `out`.
 *
 * A missing value is NaN, a category is its index in the handle's `levels`, and times are in microseconds. Any thread
 * may call this function without the GIL. It runs on the calling thread, does not allocate, and cannot fail. */
static inline void treecore_predict(const treecore_model *model, const double *rows, ptrdiff_t n_rows, double *out) {
    model->predict(model, rows, n_rows, out);
}

#endif
