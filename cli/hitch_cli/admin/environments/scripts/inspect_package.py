"""Asks the build back end of the package in this folder what it needs, and for its metadata.

It runs the project's code, so it has no network. Its argument is the folder of the back end.
"""

import importlib
import json
import os
import site
import sys
import tempfile
from contextlib import suppress
from functools import reduce
from pathlib import Path

needs: "list[str]" = []
metadata = []
try:
    system, own = json.loads(os.environ["BUILD_SYSTEM"]), sys.argv[1]
    sys.path[:0] = [*map(os.path.abspath, system.get("backend-path", ())), own]
    site.addsitedir(own)
    os.environ["PATH"] = f"{own}/bin:{os.environ['PATH']}"
    module, _, inner = system.get("build-backend", "setuptools.build_meta:__legacy__").partition(
        ":"
    )
    backend = reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))
    # Back ends say much, and the build says it again if it matters.
    report = os.fdopen(os.dup(1), "w")
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
except Exception as error:
    print(f"The build back end cannot be loaded: {error}")
    sys.exit()

with suppress(BaseException):
    for kind in ("wheel", "editable"):
        needs += getattr(backend, f"get_requires_for_build_{kind}", list)()
    folder = tempfile.mkdtemp()
    name = backend.prepare_metadata_for_build_wheel(folder)
    text = Path(folder, name, "METADATA").read_text(encoding="utf-8")
    metadata = text.partition("\n\n")[0].splitlines()
print("hitch-result:", json.dumps([needs, metadata]), file=report, flush=True)
