"""Has jaxlib load our library in the place of an MPI, which it does only as it is imported."""

import ctypes
import importlib
import os
import sys

from .._files import get_library_dir

_VARIABLE = "MPITRAMPOLINE_LIB"
_PATH = os.path.join(get_library_dir(), "libmeshcomms-jax.so")


def _load() -> ctypes.CDLL:
    if "jaxlib._jax" not in sys.modules:
        # Only for the import, so that this process's children can still use a real MPI.
        earlier = os.environ.get(_VARIABLE)
        os.environ[_VARIABLE] = _PATH
        try:
            importlib.import_module("jax")
        finally:
            del os.environ[_VARIABLE]
            if earlier is not None:
                os.environ[_VARIABLE] = earlier
    try:
        return ctypes.CDLL(_PATH, os.RTLD_NOLOAD)
    except OSError:
        raise ImportError(
            "import meshcomms.jax before jax and anything that imports it, since jaxlib chooses "
            f"its collectives as it is loaded (or start Python with {_VARIABLE}={_PATH})"
        ) from None


library = _load()
