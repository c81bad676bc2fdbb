/* Typed memoryviews of memory that was allocated without the GIL. views.pxd declares them to Cython. */
#pragma once
#include <Python.h>

/* The owner is None, for which Cython skips reference counting. After inlining, only the data pointer remains. */
template <class Slice, class Item, class... Extents>
inline Slice treecore_make_slice(const Item* data, Extents... extents) {
    const Py_ssize_t shape[] = {static_cast<Py_ssize_t>(extents)...};
    Slice slice;
    slice.memview = reinterpret_cast<decltype(slice.memview)>(Py_None);
    slice.data = reinterpret_cast<char*>(const_cast<Item*>(data));
    Py_ssize_t stride = sizeof(Item);
    for (int axis = sizeof...(extents) - 1; axis >= 0; axis--) {
        slice.shape[axis] = shape[axis];
        slice.strides[axis] = stride;
        slice.suboffsets[axis] = -1;
        stride *= shape[axis];
    }
    return slice;
}

/* These are macros because Cython defines its slice type after it includes this header. */
#define treecore_borrow_view(data, count) treecore_make_slice<__Pyx_memviewslice>(data, count)
#define treecore_borrow_matrix(data, rows, columns) treecore_make_slice<__Pyx_memviewslice>(data, rows, columns)
