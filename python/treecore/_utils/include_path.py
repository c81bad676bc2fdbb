"""The include directory for code that is compiled against treecore."""

import os


def get_include() -> str:
    """Return the directory of treecore's C header and Cython declarations.

    Add it to the include paths of both Cython and the C compiler.

    Examples
    --------
    >>> import os
    >>> os.path.isfile(os.path.join(get_include(), "treecore", "cython_api.pxd"))
    True
    """
    return os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")
