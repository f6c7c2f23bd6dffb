"""A sparse file that a VM sees as a block device."""

import errno
import itertools
import os
import stat
import subprocess

from tests.support.needs import program

SIZE = 256 << 20


class Drive:
    def __init__(self, file):
        self._file = file
        self._loop = None
        with file.open("wb") as content:
            content.truncate(SIZE)

    def plug(self, devices, link):
        """`devices` is the folder that the VM has for /dev, and `link` the disk's name in `disk/by-id`."""
        losetup = program("losetup")
        self._path = subprocess.check_output([losetup, "--find", "--show", self._file], text=True).strip()
        self._loop = os.open(self._path, os.O_RDONLY)
        # Detached while it is open, it goes with its last user, even if this process is killed.
        subprocess.run([losetup, "--detach", self._path], check=True)
        self._node = next(node for number in itertools.count(1) if not (node := devices / f"nvme{number}n1").exists())
        os.mknod(self._node, stat.S_IFBLK | 0o660, os.fstat(self._loop).st_rdev)
        self._link = devices / "disk/by-id" / link
        self._link.symlink_to(f"../../{self._node.name}")

    def is_mounted(self):
        if self._loop is None:
            return False
        try:
            os.close(os.open(self._path, os.O_RDONLY | os.O_EXCL))
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return True
        return False

    def unplug(self, *, by_force=False):
        if self._loop is None:
            return
        if by_force and self.is_mounted():  # what its VM writes from now on must not reach the disk
            copy = self._file.with_suffix(".copy")
            subprocess.run(["cp", "--sparse=always", self._file, copy], check=True)
            copy.replace(self._file)
        self._link.unlink(missing_ok=True)
        self._node.unlink(missing_ok=True)
        os.close(self._loop)
        self._loop = None

    def destroy(self):
        self.unplug()
        self._file.unlink(missing_ok=True)
