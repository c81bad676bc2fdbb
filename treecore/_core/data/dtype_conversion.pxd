# Converts the values of a column to doubles, from any real dtype, byte order and stride.

from libc.math cimport INFINITY, NAN, ldexp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from treecore._core.data.counting cimport find_lower_bound
from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL, ColumnView


cdef enum:  # the special codes of a categorical column
    MISSING_CATEGORY = -1
    UNKNOWN_CATEGORY = -2


cdef struct Float16:
    uint16_t bits

cdef struct Bool8:
    uint8_t byte

ctypedef fused SourceType:
    Bool8
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Float16
    float
    double
    long double


cdef inline void read_sparse(
    const ColumnView* column, const int32_t* rows, Py_ssize_t start, Py_ssize_t count, double* out
) noexcept nogil:
    """Write the values of rows[:count] to out[:count]. If `rows` is NULL, read the rows [start, start + count)."""
    cdef const int32_t* nonzero_rows = column.nonzero_rows
    cdef int32_t index = 0  # an index into nonzero_rows
    cdef Py_ssize_t i
    memset(out, 0, count * sizeof(double))
    if not rows:
        index = find_lower_bound(nonzero_rows, 1, column.nonzero_count, start)
        while index < column.nonzero_count and nonzero_rows[index] < start + count:
            read_dense(column, &index, 1, out + nonzero_rows[index] - start)
            index += 1
        return
    for i in range(count):  # `index` is the lower bound of rows[i] in nonzero_rows, and is reused while it is valid
        if not i or rows[i] < rows[i - 1] or (index < column.nonzero_count and nonzero_rows[index] < rows[i]):
            index = find_lower_bound(nonzero_rows, 1, column.nonzero_count, rows[i])
        if index < column.nonzero_count and nonzero_rows[index] == rows[i]:
            read_dense(column, &index, 1, out + i)


cdef inline void read_dense(
    const ColumnView* column, const int32_t* rows, Py_ssize_t count, double* out
) noexcept nogil:
    """Write the items rows[:count] of column.data to out[:count]. If `rows` is NULL, read the first `count` items.

    In a categorical column, MISSING_CATEGORY becomes NaN and any other invalid code becomes UNKNOWN_CATEGORY.
    """
    cdef int item_size = column.item_size
    if column.dtype_kind == b"f":
        if item_size == 8:
            _read_items(<double*>NULL, column, rows, count, out)
        elif item_size == 4:
            _read_items(<float*>NULL, column, rows, count, out)
        elif item_size == 2:
            _read_items(<Float16*>NULL, column, rows, count, out)
        else:
            _read_items(<long double*>NULL, column, rows, count, out)
    elif column.dtype_kind == b"i":
        if item_size == 8:
            _read_items(<int64_t*>NULL, column, rows, count, out)
        elif item_size == 4:
            _read_items(<int32_t*>NULL, column, rows, count, out)
        elif item_size == 2:
            _read_items(<int16_t*>NULL, column, rows, count, out)
        else:
            _read_items(<int8_t*>NULL, column, rows, count, out)
    elif column.dtype_kind == b"u":
        if item_size == 8:
            _read_items(<uint64_t*>NULL, column, rows, count, out)
        elif item_size == 4:
            _read_items(<uint32_t*>NULL, column, rows, count, out)
        elif item_size == 2:
            _read_items(<uint16_t*>NULL, column, rows, count, out)
        else:
            _read_items(<uint8_t*>NULL, column, rows, count, out)
    else:
        _read_items(<Bool8*>NULL, column, rows, count, out)
    if column.category_count != NOT_CATEGORICAL:
        for i in range(count):
            out[i] = (out[i] if 0 <= out[i] < column.category_count
                      else NAN if out[i] == MISSING_CATEGORY else UNKNOWN_CATEGORY)


cdef inline void _read_items(
    SourceType* type_tag, const ColumnView* column, const int32_t* rows, Py_ssize_t count, double* out
) noexcept nogil:
    """Convert the items of one dtype, which `type_tag` selects. Items may be unaligned, so they are copied as bytes."""
    cdef const char* data = column.data
    cdef Py_ssize_t i, stride = column.stride
    cdef size_t byte
    cdef SourceType item
    if column.is_byte_swapped:
        for i in range(count):
            for byte in range(sizeof(SourceType)):
                (<char*>&item)[byte] = data[(rows[i] if rows else i) * stride + sizeof(SourceType) - 1 - byte]
            out[i] = _convert_to_double(item)
    else:
        for i in range(count):
            memcpy(&item, data + (rows[i] if rows else i) * stride, sizeof(SourceType))
            out[i] = _convert_to_double(item)


cdef inline double _convert_to_double(SourceType item) noexcept nogil:
    cdef int exponent, mantissa
    if SourceType is Bool8:
        return item.byte != 0
    elif SourceType is Float16:
        exponent, mantissa = item.bits >> 10 & 31, item.bits & 1023
        if exponent == 31:
            magnitude = NAN if mantissa else INFINITY
        else:
            magnitude = ldexp(mantissa + 1024, exponent - 25) if exponent else ldexp(mantissa, -24)
        return -magnitude if item.bits >> 15 else magnitude
    else:
        return <double>item
