"""The build back end of a stub. It builds a wheel that holds nothing but the package's metadata.

It runs in the fetch, under the project's Python, which may be as old as 3.7.
"""

import re
import zipfile
from pathlib import Path


def build_wheel(wheel_directory: str, *_: object, **__: object) -> str:
    metadata = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8")
    fields = dict(line.split(": ", 1) for line in metadata.splitlines())
    stem = "{}-{}".format(re.sub(r"\W+", "_", fields["Name"]), fields["Version"].replace("/", ""))
    name = f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        description = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files = {"METADATA": metadata, "WHEEL": description}
        files["RECORD"] = "".join(f"{stem}.dist-info/{each},,\n" for each in (*files, "RECORD"))
        for each, text in files.items():
            wheel.writestr(f"{stem}.dist-info/{each}", text)
    return name


build_editable = build_wheel
