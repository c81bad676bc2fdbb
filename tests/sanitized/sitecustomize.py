"""This module makes an unraisable exception abort any Python subprocess that the tests start.

By default, a failed bounds check in a `noexcept` function is only printed. In the main process, pytest replaces the
hook with one that fails the test.
"""

import os
import sys


def _report_and_abort(unraisable):
    sys.__unraisablehook__(unraisable)
    os.abort()


sys.unraisablehook = _report_and_abort
