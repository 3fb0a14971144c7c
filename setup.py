"""Builds the native core, where there is a compiler. The rest is in setup.cfg."""

import os
import sys
from glob import glob

from setuptools import Extension, setup

FLAGS = ["/std:c11"] if sys.platform == "win32" else ["-std=c11", "-O3", "-fvisibility=hidden"]

setup(
    ext_modules=[
        Extension(
            "arrowpipes._util._core",
            sorted(glob("native/*.c")),
            depends=sorted(glob("native/*.h")),
            extra_compile_args=FLAGS,
            optional=os.environ.get("ARROWPIPES_NATIVE") != "1",
        )
    ]
)
