"""The public `load` function. The serializer is imported on first use, to keep `import treecore` fast."""

import os
from typing import Any


def load(path: str | os.PathLike[str]) -> Any:
    """Load an estimator that `save` wrote in this version of treecore or an earlier one.

    The whole file is validated, and no code from it is executed.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator : estimator
        The estimator with its parameters and, if it was fitted, its fitted attributes.

    Raises
    ------
    ValueError
        If the file is not a treecore model, is corrupt, or requires a newer version of treecore.

    Examples
    --------
    >>> import treecore as tc
    >>> tc.C45Classifier(confidence=0.1).save("unfitted.treecore")
    >>> tc.load("unfitted.treecore")
    C45Classifier(confidence=0.1)
    """
    from treecore._serialization.persistence import load_estimator

    return load_estimator(path)
