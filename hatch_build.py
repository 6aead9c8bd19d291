"""Compile the optional kernels, if there is a C compiler. Without them NumPy does their work."""

import os
import shlex
import subprocess
import sysconfig
import zlib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root, "maxent_shift", "_base", "kernels.c")
        # The name ties a library to its source, so that a checkout never loads a stale one.
        library = source.with_name(f"kernels-{zlib.crc32(source.read_bytes()):08x}.so")
        for stale in set(source.parent.glob("kernels-*.so")) - {library}:
            stale.unlink()
        compiler = shlex.split(os.environ.get("CC", "cc"))
        try:
            subprocess.run(
                [*compiler, "-O3", "-shared", "-fPIC", source, "-o", library], check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The kernels were not compiled, so NumPy is used: {error}")
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["artifacts"].append(library.relative_to(self.root).as_posix())
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
