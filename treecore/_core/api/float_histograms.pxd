# Builds and subtracts the public floating-point histograms, of shape (feature_count * N_BINS, sum_count).
#
# The builder is add_byte_features, the loop that gradient boosting uses. It takes each row's values as one struct and
# 16-bit row indices, so rows are gathered, and validated, one chunk at a time. Each class has its own slots, and a
# chunk is added class by class. A gradient histogram is treated as having one class.
#
#     slot      the accumulator of one bin of one feature
#     tile      up to FEATURES_PER_TILE consecutive features, which are accumulated together
#     record    one row's bin indices for the features of a tile

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset

from treecore._core.api.allocator cimport Allocator, allocate, allocate_zeros, free_all
from treecore._core.api.argument_checks cimport is_valid_index, is_valid_number
from treecore._core.data.binned_matrix cimport BYTE_FEATURE_SLOT_STRIDE as SLOT_STRIDE
from treecore._core.histogram.accumulator cimport (
    FEATURES_PER_TILE, PREFETCH_DISTANCE, ClassSums, GradientSums, add_byte_features, view_records, view_sum_matrix,
)
from treecore._core.histogram.data_partition cimport view_rows
from treecore._core.runtime.primitives cimport ceil_divide, prefetch
from treecore._core.runtime.views cimport get_data_pointer
from treecore.cython_api cimport BAD_ARGUMENT, N_BINS, NO_MEMORY, OK, Status


cdef enum:
    ROWS_PER_CHUNK = 1024


ctypedef fused FloatSums:
    GradientSums
    ClassSums


cdef extern from "views.h" nogil:
    GradientSums[::1] view_values "treecore_borrow_view"(GradientSums*, Py_ssize_t) noexcept
    ClassSums[::1] view_values "treecore_borrow_view"(ClassSums*, Py_ssize_t) noexcept


cdef struct RowChunk:
    Py_ssize_t first_feature  # the first feature of the current tile
    Py_ssize_t feature_count  # the number of features in the current tile
    Py_ssize_t class_count
    int32_t* class_stops  # (class_count + 1,): the end of each class in `order`
    uint8_t[ROWS_PER_CHUNK * FEATURES_PER_TILE] records  # a copy of the tile's bins, if the caller selects rows
    uint16_t[ROWS_PER_CHUNK] classes
    uint16_t[ROWS_PER_CHUNK + PREFETCH_DISTANCE] order  # the chunk's rows, sorted by class


cdef inline Status build_float_histogram(
    FloatSums* tag,  # NULL. Its type selects a gradient or a class histogram.
    const uint8_t[:, ::1] bins,  # IN, (row_count, feature_count)
    const Py_ssize_t[::1] rows,  # IN, with NULL data to select all rows
    const double[::1] gradients,  # IN, (row_count,), for GradientSums
    const Py_ssize_t[::1] classes,  # IN, (row_count,), for ClassSums
    const double[::1] weights,  # IN, (row_count,): hessians or sample weights, with NULL data if all are 1
    double[:, ::1] histogram,  # OUT
) noexcept nogil:
    cdef Py_ssize_t class_count = histogram.shape[1] - 1 if FloatSums is ClassSums else 1
    cdef Py_ssize_t tile, start, stop, count = rows.shape[0] if get_data_pointer(rows) else bins.shape[0]
    cdef Py_ssize_t slot_count = class_count * min(FEATURES_PER_TILE, bins.shape[1]) * SLOT_STRIDE
    cdef const uint8_t[:, ::1] records
    cdef Allocator allocator = Allocator(NULL, False)
    cdef FloatSums* slots = <FloatSums*>allocate(&allocator, slot_count, sizeof(FloatSums))
    cdef FloatSums[::1] values = view_values(
        <FloatSums*>allocate(&allocator, ROWS_PER_CHUNK, sizeof(FloatSums)), ROWS_PER_CHUNK
    )
    cdef int32_t* class_stops = <int32_t*>allocate(&allocator, class_count + 1, sizeof(int32_t))
    cdef RowChunk* chunk = <RowChunk*>allocate_zeros(&allocator, 1, sizeof(RowChunk))
    if allocator.failed:
        free_all(&allocator)
        return NO_MEMORY
    chunk.class_count = class_count
    chunk.class_stops = class_stops
    for tile in range(ceil_divide(bins.shape[1], FEATURES_PER_TILE)):
        chunk.first_feature = tile * FEATURES_PER_TILE
        chunk.feature_count = min(FEATURES_PER_TILE, bins.shape[1] - chunk.first_feature)
        memset(slots, 0, class_count * chunk.feature_count * SLOT_STRIDE * sizeof(FloatSums))
        start = 0
        while start < count:
            stop = min(start + ROWS_PER_CHUNK, count)
            if not _gather_chunk(bins, rows, start, stop, gradients, classes, weights, values, chunk):
                free_all(&allocator)
                return BAD_ARGUMENT
            _sort_by_class(chunk, stop - start)
            if get_data_pointer(rows):
                records = view_records(chunk.records, stop - start, chunk.feature_count)
            else:
                records = view_records(&bins[start, chunk.first_feature], stop - start, bins.shape[1])
            _add_chunk(slots, records, values, chunk)
            start = stop
        _write_tile(view_sum_matrix(slots, class_count * chunk.feature_count, SLOT_STRIDE), chunk, histogram)
    free_all(&allocator)
    return OK


cdef inline bint _gather_chunk(
    const uint8_t[:, ::1] bins, const Py_ssize_t[::1] rows, Py_ssize_t start, Py_ssize_t stop,
    const double[::1] gradients, const Py_ssize_t[::1] classes, const double[::1] weights,
    FloatSums[::1] values, RowChunk* chunk,  # OUT
) noexcept nogil:
    """Gather the selected rows [start, stop), and return whether they are valid.

    Each index is checked in a local copy, which another thread cannot change before it is used.
    """
    cdef const uint8_t* tile = &bins[0, chunk.first_feature] if bins.shape[0] else <uint8_t*>NULL
    cdef Py_ssize_t i, row, class_code, width = chunk.feature_count
    cdef double weight
    for i in range(stop - start):
        row = rows[start + i] if get_data_pointer(rows) else start + i
        if not is_valid_index(row, bins.shape[0]):
            return False
        if get_data_pointer(rows):
            prefetch(tile + <size_t>rows[min(start + i + PREFETCH_DISTANCE, rows.shape[0] - 1)] * bins.shape[1])
            memcpy(chunk.records + i * width, tile + row * bins.shape[1], width)
        weight = weights[row] if get_data_pointer(weights) else 1
        if FloatSums is GradientSums:
            values[i] = GradientSums(gradients[row], weight, 1)
            if not is_valid_number(values[i].gradient):
                return False
        else:
            class_code = classes[row]
            values[i] = ClassSums(weight, weight > 0)
            if not is_valid_index(class_code, chunk.class_count):
                return False
            chunk.classes[i] = class_code
        if not (weight >= 0 and is_valid_number(weight)):
            return False
    return True


cdef inline void _sort_by_class(RowChunk* chunk, Py_ssize_t row_count) noexcept nogil:
    """Fill `chunk.order` and `chunk.class_stops` by a stable counting sort."""
    cdef int32_t* stops = chunk.class_stops
    cdef Py_ssize_t i
    if chunk.class_count == 1:
        for i in range(row_count):
            chunk.order[i] = i
        stops[0] = row_count
        return
    memset(stops, 0, (chunk.class_count + 1) * sizeof(int32_t))
    for i in range(row_count):
        stops[chunk.classes[i] + 1] += 1
    for i in range(chunk.class_count):
        stops[i + 1] += stops[i]
    for i in range(row_count):  # Each entry of `stops` advances from the start of its class to the end.
        chunk.order[stops[chunk.classes[i]]] = i
        stops[chunk.classes[i]] += 1


cdef inline void _add_chunk(
    FloatSums* slots, const uint8_t[:, ::1] records, FloatSums[::1] values, RowChunk* chunk
) noexcept nogil:
    """Add each row to the `slots` of its class, of shape (class_count, feature_count, SLOT_STRIDE)."""
    cdef Py_ssize_t k, start = 0, class_size = chunk.feature_count * SLOT_STRIDE
    for k in range(chunk.class_count):
        add_byte_features(
            view_sum_matrix(slots + k * class_size, chunk.feature_count, SLOT_STRIDE), records, values,
            view_rows(chunk.order, ROWS_PER_CHUNK + PREFETCH_DISTANCE), start, chunk.class_stops[k],
        )
        start = chunk.class_stops[k]


cdef inline void _write_tile(FloatSums[:, ::1] slots, const RowChunk* chunk, double[:, ::1] histogram) noexcept nogil:
    """Copy the slots of the current tile to its features in `histogram`."""
    cdef Py_ssize_t feature, first_bin, i, k
    cdef double row_count
    for feature in range(chunk.feature_count):
        first_bin = (chunk.first_feature + feature) * N_BINS
        if FloatSums is GradientSums:
            memcpy(&histogram[first_bin, 0], &slots[feature, 0], N_BINS * sizeof(FloatSums))
        else:
            for i in range(N_BINS):
                row_count = 0
                for k in range(chunk.class_count):
                    histogram[first_bin + i, k] = slots[k * chunk.feature_count + feature, i].weight
                    row_count += slots[k * chunk.feature_count + feature, i].count
                histogram[first_bin + i, chunk.class_count] = row_count


cdef inline Status subtract_float_histogram(
    const double[::1] parent, const double[::1] child, Py_ssize_t sum_count, double[::1] sibling
) noexcept nogil:
    """Write parent - child to `sibling`. All three are flattened, and a bin's last sum is its row count."""
    cdef Py_ssize_t i, finite_count = 0
    for i in range(sibling.shape[0]):
        sibling[i] = parent[i] - child[i]
        finite_count += fabs(sibling[i]) < INFINITY
    for i in range(sibling.shape[0] // sum_count):
        row_count = sibling[(i + 1) * sum_count - 1]
        if row_count <= 0:
            if row_count < 0:
                return BAD_ARGUMENT
            memset(&sibling[i * sum_count], 0, sum_count * sizeof(double))  # The other sums may hold rounding error.
    return OK if finite_count == sibling.shape[0] else BAD_ARGUMENT
