"""Builds pmud._native against the installed libpmud. pyproject.toml says the rest."""

import glob
import os
import shlex
import subprocess
import sys

from setuptools import Extension, setup  # type: ignore


def ask_pkg_config(option: str) -> list[str]:
    command = [os.environ.get("PKG_CONFIG", "pkg-config"), option, "pmud >= 2.0"]
    try:
        return shlex.split(subprocess.check_output(command, text=True))
    except (OSError, subprocess.CalledProcessError):
        sys.exit("pkg-config finds no libpmud 2.0 or newer; install pkgconf and libpmud-dev, "
                 "or set PKG_CONFIG_PATH")


setup(
    ext_modules=[
        Extension(
            "pmud._native",
            sorted(glob.glob("native/*.c")),
            extra_compile_args=ask_pkg_config("--cflags"),
            extra_link_args=ask_pkg_config("--libs"),
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
