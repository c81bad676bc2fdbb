# Combines features with few bins into *groups*, so that one addition per row updates the histograms of a whole group.
#
# A group takes one byte of each record (binned_matrix.pxd). That byte is the row's *code*, a mixed-radix number whose
# digits are its bins. The accumulators hold a joint histogram with a slot for each code.

from libc.stdint cimport uint8_t
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from treecore._core.data.binned_matrix cimport BYTE_FEATURE_SLOT_STRIDE, MAX_BYTE_BINS, BinnedFeature, BinnedMatrix


cdef inline void count_used_bins(BinnedFeature* feature, Py_ssize_t row_count) noexcept nogil:
    """Set feature.used_bin_count. The last bin is for missing values, so it is often unused."""
    cdef const uint8_t* column = <uint8_t*>feature.column
    cdef uint8_t max_bin = 0
    feature.used_bin_count = feature.bin_count
    if feature.bin_count <= MAX_BYTE_BINS:
        for row in range(row_count):
            max_bin = max(max_bin, column[row])
        feature.used_bin_count = max_bin + 1


cdef inline int assign_record_bytes(BinnedMatrix matrix) except -1:
    """Give each byte feature its record_offset and first_slot. The groups come first.

    The feature with the most bins is grouped with those with the fewest, for as long as their codes fit in a byte.
    """
    cdef vector[pair[int, int]] order  # (used_bin_count, feature index)
    cdef vector[int] members, ungrouped
    for index in matrix.dense_features:
        if matrix.features[index].bin_count <= MAX_BYTE_BINS:
            order.push_back(pair[int, int](matrix.features[index].used_bin_count, index))
    sort(order.begin(), order.end())
    cdef Py_ssize_t code_count, start = 0, stop = order.size()
    while start < stop:
        stop -= 1
        members.assign(1, order[stop].second)
        code_count = order[stop].first
        while start < stop and code_count * order[start].first <= MAX_BYTE_BINS:
            members.push_back(order[start].second)
            code_count *= order[start].first
            start += 1
        if members.size() > 1:
            _define_codes(matrix, members, code_count)
            _append_byte(matrix, members)
        else:
            ungrouped.push_back(members[0])
    matrix.group_slot_count = matrix.slot_count
    sort(ungrouped.begin(), ungrouped.end())
    for index in ungrouped:
        members.assign(1, index)
        _append_byte(matrix, members)
    return 0


cdef inline void _append_byte(BinnedMatrix matrix, vector[int]& members) noexcept:
    for index in members:
        feature = &matrix.features[index]
        feature.record_offset, feature.first_slot = matrix.record_byte_count, matrix.slot_count
    matrix.record_byte_count += 1
    matrix.slot_count += BYTE_FEATURE_SLOT_STRIDE


cdef inline int _define_codes(BinnedMatrix matrix, vector[int]& members, int code_count) except -1:
    cdef int code, codes_per_bin, stride = 1
    for index in members:
        feature = &matrix.features[index]
        feature.code_stride, feature.code_count = stride, code_count
        feature.codes_by_bin = <uint8_t*>matrix.arena.allocate(code_count, 1)
        codes_per_bin = code_count // feature.used_bin_count
        for code in range(code_count):
            high_digits, bin_index = code // stride // feature.used_bin_count, code // stride % feature.used_bin_count
            feature.codes_by_bin[bin_index * codes_per_bin + high_digits * stride + code % stride] = code
        stride *= feature.used_bin_count
    return 0
