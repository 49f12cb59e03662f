"""The projects that are measured. Each is a git repository with a dummy secret in it."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile

from bench.cache import cached, pip
from support.trees import git, repository, write

DJANGO = "5.2.20"
DJANGO_SHA256 = "37a2895b4039ad388ffc8fb62603aba497b0c2fe884eb40ead3e8ad7a3ccad57"
SECRETS = {".env": "DUMMY=1\n", "src/m1/key.pem": "dummy"}
INSTALLED_FILES = 10_000


def small(root):
    files = {f"src/m{n // 20}/f{n}.py": f"VALUE = {n}\n" for n in range(1000)}
    return repository(root, files | SECRETS)


def django(root):
    """A copy, which a part may change."""
    shutil.copytree(cached(f"django-{DJANGO}", _django), root, symlinks=True)
    git(root, "update-index", "-q", "--refresh")
    return root


def large():
    """Ten of Django, side by side. It is used where it is cached, so an edit must be undone."""
    return cached(f"django-{DJANGO}-ten-times", _large)


def with_dependency(root):
    """The small tree, and one npm dependency of many files, which installs without a registry."""

    def pack(folder):
        files = {f"lib/{n // 8}/{n}.js": f"exports.value = {n};\n" for n in range(INSTALLED_FILES)}
        files["package.json"] = json.dumps({"name": "large", "version": "1.0.0"})
        with tarfile.open(folder / "large.tgz", "w:gz") as archive:
            for name, text in files.items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))

    archive = cached(f"npm-package-of-{INSTALLED_FILES}-files", pack) / "large.tgz"
    manifest = {"name": "app", "private": True, "dependencies": {"large": "file:large.tgz"}}
    files = {"package.json": json.dumps(manifest), ".gitignore": "node_modules/\n"}
    return small(write(root, files | {archive.name: archive.read_bytes()}))


def _django(root):
    _unpack(root)
    _commit(root)


def _large(root):
    for number in range(10):
        _unpack(root / f"copy{number}")
    _commit(root)


def _commit(root):
    repository(write(root, SECRETS), {})
    # As in a clone.
    git(root, "repack", "-adq")


def _unpack(root):
    def download(folder):
        pip("download", "--no-deps", "--no-binary=django", f"django=={DJANGO}", "-d", folder)

    (archive,) = cached(f"django-{DJANGO}-sdist", download).iterdir()
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == DJANGO_SHA256, archive
    root.mkdir(exist_ok=True)
    unpack = ["tar", "-xzf", archive, "--strip-components=1", "--no-same-owner", "-C", root]
    subprocess.run(unpack, check=True)
