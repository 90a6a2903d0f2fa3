"""What a kill would leave of a folder at each moment of a command, without a process for each."""

import contextlib
import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest

_link = os.link


def replace_folder(folder, copy):
    """tokenloom never writes into a file that exists, so links will do for copies."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(copy, folder, copy_function=_link)


@contextlib.contextmanager
def moments_of(folder):
    """Yields a list that gets a copy of the folder before each change to a name in it."""
    copies, one_at_a_time = [], threading.Lock()
    parent = Path(tempfile.mkdtemp(dir=folder.parent))

    def copying(change):
        def copy_and_change(*paths, **options):
            if not str(paths[-1]).startswith(f"{folder}/"):
                return change(*paths, **options)
            with one_at_a_time:
                if len(paths) == 2 or os.path.exists(paths[0]):
                    copies.append(parent / str(len(copies)))
                    replace_folder(copies[-1], folder)
                return change(*paths, **options)

        return copy_and_change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "link", "remove"):
            patch.setattr(os, name, copying(getattr(os, name)))
        yield copies
