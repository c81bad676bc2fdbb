# Gauss-Legendre quadrature with results that are bitwise identical on every CPU.

from libc.math cimport M_PI, cos

from treecore._core.runtime.portable_math cimport round_half_even


cdef inline void compute_gauss_legendre(Py_ssize_t n, double* points, double* weights) noexcept nogil:
    """Write the n-point rule that is exact on [0, 1] for every polynomial of degree below 2 * n.

    NumPy's leggauss uses eigenvalues, whose last bits depend on the processor.
    """
    cdef double x, value, previous, derivative = 1
    cdef Py_ssize_t i, degree, _
    for i in range(n):
        # Rounding the initial guess removes the bits that depend on the C library's cos.
        x = round_half_even(cos(M_PI * (i + 0.75) / (n + 0.5)) * 2.0**36) / 2.0**36
        for _ in range(6):  # Newton's method for a root of the Legendre polynomial of degree n.
            value, previous = x, 1
            for degree in range(2, n + 1):
                value, previous = ((2 * degree - 1) * x * value - (degree - 1) * previous) / degree, value
            derivative = n * (x * value - previous) / (x * x - 1)
            x -= value / derivative
        points[i], weights[i] = (1 - x) / 2, 1 / ((1 - x * x) * derivative * derivative)
