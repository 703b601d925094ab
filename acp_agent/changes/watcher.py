"""Tells which folders have changed, so that a snapshot need not walk the others. Everything here blocks.

Linux queues an inotify event within the system call that makes the change, so whatever has happened can be read at
once. Libraries hand events over later from a thread, and other systems deliver them late: with those, an empty queue
would prove nothing. So elsewhere, and on any doubt, the answer is "walk".
"""

import ctypes
import os
import struct
import sys
import weakref
from contextlib import suppress
from pathlib import Path

# Modify, attrib, close-write, moved from and to, create, delete, delete-self and move-self; only folders, no links.
_EVENTS = 0x0FCE | 0x0300_0000
_OVERFLOW, _UNMOUNT, _REMOVED = 0x4000, 0x2000, 0x8000
_EVENT = struct.Struct("iIII")
# Another machine may change the files of any other kind of file system, and the kernel would not know.
# These are the numbers of ext2 to ext4, XFS, Btrfs, bcachefs, F2FS, ZFS, tmpfs and overlayfs.
_LOCAL_FILE_SYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0xCA451A4E, 0xF2F52010, 0x2FC12FC1, 0x01021994, 0x794C7630}
_SHARE_OF_WATCHES = 4  # the user's editor needs them too


class Watcher:
    _libc: ctypes.CDLL  # only on Linux

    def __init__(self) -> None:
        self.folders: dict[int, str] = {}  # by watch descriptor
        self._changed: set[str] = set()  # for the next answer
        self._has_missed_events = False
        self._queue, self._max_watches = -1, 0
        if sys.platform == "linux":
            with suppress(OSError, ValueError):
                self._libc = ctypes.CDLL(None)
                self._max_watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // _SHARE_OF_WATCHES
                self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._queue >= 0:
            weakref.finalize(self, os.close, self._queue)

    def watch(self, folder: str) -> None:
        """Call it before each listing of the folder."""
        if self._queue < 0:
            return
        name, status = os.fsencode(folder), (ctypes.c_uint32 * 64)()  # room for a `struct statfs`, whose kind is first
        self._libc.statfs(name, status)
        can_watch = status[0] in _LOCAL_FILE_SYSTEMS and len(self.folders) < self._max_watches
        if can_watch and (watch := self._libc.inotify_add_watch(self._queue, name, _EVENTS)) >= 0:
            self.folders[watch] = folder
        else:
            self.distrust(folder)

    def distrust(self, folder: str) -> None:
        """Have the next answer name this folder, whatever happens."""
        self._changed.add(folder)

    def changed(self) -> set[str] | None:
        """The folders that may have changed since the last answer, or None if any may have."""
        self.heard()
        changed = None if self._queue < 0 or self._has_missed_events else self._changed
        self._changed, self._has_missed_events = set(), False
        return changed

    def heard(self) -> set[str]:
        """The folders of the events since the last call. The next answer of `changed` still has them."""
        heard = set()
        with suppress(BlockingIOError):
            while self._queue >= 0:
                events, position = os.read(self._queue, 2**16), 0
                while position < len(events):
                    watch, mask, _, name_length = _EVENT.unpack_from(events, position)
                    position += _EVENT.size + name_length
                    self._has_missed_events |= bool(mask & (_OVERFLOW | _UNMOUNT))
                    if watch in self.folders:
                        heard.add(self.folders.pop(watch) if mask & _REMOVED else self.folders[watch])
        self._changed |= heard
        return heard
