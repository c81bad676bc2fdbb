"""Implements the treecore_model struct of include/treecore.h, through which compiled code predicts without the GIL."""

import os

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_DECREF, Py_INCREF
from libcpp.atomic cimport atomic

from treecore._core.predict.output_predictor cimport OutputPredictor, PredictionWorkspace
from treecore._core.predict.predictor cimport Predictor, RowBlock
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.primitives cimport ceil_divide, spin_pause


cdef extern from "treecore.h":
    const char* TREECORE_MODEL_CAPSULE
    ctypedef struct treecore_model:
        Py_ssize_t n_features
        Py_ssize_t n_outputs
        void (*predict)(const treecore_model*, const double*, Py_ssize_t, double*) noexcept nogil


cdef struct ModelHandle:
    treecore_model model  # The first field, so that a treecore_model* can be cast to a ModelHandle*.
    void* owner  # The CompiledModel.


cdef struct SharedWorkspace:
    atomic[int]* lock  # The process_generation in which the lock was acquired, or 0 if it is free.
    PredictionWorkspace workspace


cdef int process_generation = 1  # Incremented in the child process after each fork.


def _increment_generation():
    """Invalidate all locks in a forked child, where the threads that held them do not exist."""
    global process_generation
    process_generation += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_increment_generation)


cdef class CompiledModel:
    """Owns a treecore_model. Up to `workspace_count` concurrent calls predict in blocks, and others row by row."""

    cdef readonly size_t address, function_address  # The addresses of the treecore_model and of its predict function.
    cdef ModelHandle handle
    cdef OutputPredictor output
    cdef Arena arena
    cdef SharedWorkspace* workspaces
    cdef int workspace_count

    def __init__(self, OutputPredictor output not None, category_counts, int workspace_count):
        cdef Predictor predictor = output.predictor
        # Compiled callers bypass FeatureMatrix, so compute_rank (feature_ranks.pxd) must itself treat a code
        # >= category_count as an unknown category.
        for i in range(predictor.inputs.size()):
            predictor.inputs[i].category_count = category_counts[predictor.inputs[i].feature]
        self.output = output
        self.handle.model = treecore_model(predictor.feature_count, output.link.prediction_width, _predict_rows)
        self.handle.owner = <void*>self
        self.address, self.function_address = <size_t>&self.handle.model, <size_t>self.handle.model.predict
        self.arena = Arena()
        self.workspace_count = max(1, workspace_count)
        self.workspaces = <SharedWorkspace*>self.arena.allocate(self.workspace_count, sizeof(SharedWorkspace))
        for index in range(self.workspace_count):
            self.workspaces[index].lock = <atomic[int]*>self.arena.allocate_zeros(1, sizeof(atomic[int]))
            self.workspaces[index].workspace = output.allocate_workspace(self.arena, predictor.max_block_size)

    def make_capsule(self):
        """Return a PyCapsule that points to the treecore_model and holds a reference to this object."""
        capsule = PyCapsule_New(&self.handle.model, TREECORE_MODEL_CAPSULE, _release_capsule)
        Py_INCREF(self)
        PyCapsule_SetContext(capsule, <void*>self)
        return capsule

    cdef SharedWorkspace* _acquire_workspace(self) noexcept nogil:
        """Lock a free workspace. If none is free, return NULL if output.fits_stack allows predict_row, or else wait."""
        while True:
            for i in range(self.workspace_count):
                if self.workspaces[i].lock.exchange(process_generation) != process_generation:
                    return &self.workspaces[i]
            if self.output.fits_stack:
                return NULL
            spin_pause()

    cdef void predict(self, const double* rows, Py_ssize_t row_count, double* result) noexcept nogil:
        cdef SharedWorkspace* shared = self._acquire_workspace() if row_count > self.output.max_rowwise_count else NULL
        cdef Py_ssize_t i, block_size = self.output.predictor.max_block_size
        cdef const treecore_model* model = &self.handle.model
        if not shared:
            for i in range(row_count):
                self.output.predict_row(rows + i * model.n_features, result + i * model.n_outputs)
            return
        for i in range(ceil_divide(row_count, block_size)):
            block = RowBlock(NULL, rows, i * block_size, min(block_size, row_count - i * block_size), NULL, 0, NULL)
            self.output.predict_block(block, &shared.workspace, result)
        shared.lock.store(0)


cdef void _predict_rows(const treecore_model* model, const double* X, Py_ssize_t row_count, double* out) noexcept nogil:
    (<CompiledModel>(<const ModelHandle*>model).owner).predict(X, row_count, out)


cdef void _release_capsule(object capsule) noexcept:
    Py_DECREF(<object>PyCapsule_GetContext(capsule))
