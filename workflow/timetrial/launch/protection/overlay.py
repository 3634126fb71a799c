"""Give this process a view of all files in which every write goes to the channel's folder.

Every mount is first made read-only, so a folder that gets no overlay is safe too. bubblewrap would
need version 0.11, and could not go on without a folder whose file system refuses an overlay.
"""

import os
import re
import shutil
import stat
import struct
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from timetrial.launch.protection.system import FILES, Confinement, below, call

CLONE_NEWNS = 0x20000
CLONE_NEWUSER = 0x10000000
MS_BIND = 0x1000
MS_MOVE = 0x2000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MOUNT_SETATTR = 442  # the same number on x86-64 and arm64
MOUNT_ATTR_RDONLY = 1
AT_FDCWD = -100
AT_RECURSIVE = 0x8000

ROOT = Path("/")
SHARED_MEMORY = Path("/dev/shm")
OF_THE_KERNEL = (Path("/proc"), Path("/sys"), Path("/dev"))
MOST_OVERLAYS_IN_A_FOLDER = 300
COPIED_BYTES = 64 * 2**20  # of the files that lie beside a mount


def redirect_writes(confinement: Confinement) -> None:
    view = View(confinement)
    _enter_namespace()
    view.build()
    os.chdir(view.root)
    call("mount", ".", ROOT, None, MS_MOVE, None)
    os.chroot(".")


def _enter_namespace() -> None:
    user = os.geteuid()
    group = os.getegid()
    try:
        call("unshare", CLONE_NEWNS)
    except PermissionError:
        call("unshare", CLONE_NEWNS | CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    call("mount", None, ROOT, None, MS_REC | MS_PRIVATE, None)


class View:
    """Linux lets a user put an overlay only on a folder that has no mount below it.

    So the largest such folders each get one. A folder above a mount stays read-only, unless the
    command is likely to write to it. It is then built again from its entries.
    """

    def __init__(self, confinement: Confinement) -> None:
        self.channel = Path(confinement.channel)
        self.is_shared = confinement.is_shared
        self.folder = Path(confinement.folder)
        self.revision = Path(confinement.revision) if confinement.revision else None
        self.mounts = self.channel / "mounts"
        self.root = self.mounts / "root"
        self.written = self.mounts / FILES if self.is_shared else self.channel / FILES
        self.room = COPIED_BYTES
        self.above_a_mount = {parent for point in _mount_points() for parent in point.parents}
        places = map(Path, confinement.places)
        self.likely = {each for place in places for each in (place, *place.parents)}
        # Asked now, since nothing will be writable later.
        self.writable = {
            each for each in self.likely & self.above_a_mount if os.access(each, os.R_OK | os.W_OK)
        }

    def build(self) -> None:
        self.mounts.mkdir(exist_ok=True)
        _bind(self.channel, self.channel)
        _set_read_only(ROOT, True, AT_RECURSIVE)
        _set_read_only(self.channel, False)
        for folder in ("/proc", "/dev"):  # CUDA fails to start if it cannot name its threads
            with suppress(OSError):
                _set_read_only(Path(folder), False)
        if self.is_shared:  # a network's file system cannot hold an overlay's writes
            call("mount", "tmpfs", self.mounts, "tmpfs", 0, None)
        self.root.mkdir()
        _bind(ROOT, self.root)
        self._cover(ROOT)
        self._cover_shared_memory()
        for socket in _sockets():  # nothing would answer at one that is seen through an overlay
            with suppress(OSError):
                _bind(socket, below(self.root, socket))
        call("mount", self.channel, below(self.root, self.channel), None, MS_BIND, None)

    def _cover(self, folder: Path) -> None:
        if folder in OF_THE_KERNEL:
            return
        if folder not in self.above_a_mount:
            self._overlay(folder)
        elif folder in self.writable or self._is_in_the_revision(folder):
            self._rebuild(folder, self._upper(folder))
        else:
            for each in self._subfolders(folder):
                self._cover(each)

    def _overlay(self, folder: Path) -> None:
        # In a user namespace, Linux cannot note that a folder was renamed.
        has_all_users = Path("/proc/self/uid_map").read_text().split()[2] == str(2**32 - 1)
        options = ["redirect_dir=on" if has_all_users else "userxattr", "index=off"]
        upper = self._upper(folder)
        work = Path(tempfile.mkdtemp(dir=self.mounts))
        opened = []
        try:
            for key, path in {"lowerdir": folder, "upperdir": upper, "workdir": work}.items():
                opened.append(os.open(path, os.O_PATH))  # since a name may hold a comma
                options.append(f"{key}=/proc/self/fd/{opened[-1]}")
            call("mount", "overlay", below(self.root, folder), "overlay", 0, ",".join(options))
        except OSError:
            holds_the_revision = self._is_in_the_revision(folder) and any(upper.iterdir())
            if self.folder.is_relative_to(folder) or holds_the_revision:
                raise
        finally:
            for descriptor in opened:
                os.close(descriptor)

    def _rebuild(self, folder: Path, new: Path) -> None:
        """Show `new` in the folder's place, with each of the folder's entries in it."""
        _bind(new, below(self.root, folder))
        for entry in folder.iterdir():
            place = new / entry.name
            if place.is_char_device():  # a whiteout: the revision does not have it
                place.unlink()
            elif _is_folder(entry) and (_is_folder(place) or not os.path.lexists(place)):
                place.mkdir(exist_ok=True)
                _bind(entry, below(self.root, entry))
                self._cover(entry)
            elif not os.path.lexists(place):
                with suppress(FileNotFoundError, PermissionError):
                    self._show_file(entry, place)

    def _show_file(self, file: Path, place: Path) -> None:
        """A small file is copied. Any other is read-only."""
        status = file.lstat()
        is_small = stat.S_ISREG(status.st_mode) and status.st_size <= self.room / 2
        if is_small or file.is_symlink():
            self.room -= status.st_size
            shutil.copy2(file, place, follow_symlinks=False)
        else:
            place.touch()
            _bind(file, below(self.root, file))

    def _cover_shared_memory(self) -> None:
        """A loader's batches pass through it, so it must stay in memory, and keep its size."""
        if _is_folder(SHARED_MEMORY):
            new = self.mounts / "shm"
            new.mkdir()
            size = shutil.disk_usage(SHARED_MEMORY).total
            call("mount", "tmpfs", new, "tmpfs", 0, f"size={size}")
            self._rebuild(SHARED_MEMORY, new)

    def _upper(self, folder: Path) -> Path:
        upper = below(self.written, folder)
        upper.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            upper.chmod(folder.stat().st_mode | stat.S_IRWXU)
        return upper

    def _subfolders(self, folder: Path) -> set[Path]:
        found = {each for each in self.likely | self.above_a_mount if each.parent == folder}
        with suppress(OSError):
            found.update(islice(folder.iterdir(), MOST_OVERLAYS_IN_A_FOLDER))
        return {each for each in found if each != folder and _is_folder(each)}

    def _is_in_the_revision(self, folder: Path) -> bool:
        return self.revision is not None and folder.is_relative_to(self.revision)


def _is_folder(path: Path) -> bool:
    """False for a link, and for a mount that is broken or is another user's."""
    try:
        return stat.S_ISDIR(path.lstat().st_mode)
    except OSError:
        return False


def _bind(source: Path, place: Path) -> None:
    call("mount", source, place, None, MS_BIND | MS_REC, None)


def _set_read_only(mount: Path, is_read_only: bool, flags: int = 0) -> None:
    to_set = MOUNT_ATTR_RDONLY if is_read_only else 0
    to_clear = 0 if is_read_only else MOUNT_ATTR_RDONLY
    change = struct.pack("=4Q", to_set, to_clear, 0, 0)
    call("syscall", MOUNT_SETATTR, AT_FDCWD, mount, flags, change, len(change))


def _mount_points() -> list[Path]:
    points = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        name = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), line.split()[4])
        points.append(Path(os.fsdecode(name)))
    return points


def _sockets() -> list[Path]:
    """Those of running services, such as CUDA's MPS and a cluster's list of users."""
    names = set(re.findall(rb" (/.*)", Path("/proc/net/unix").read_bytes()))
    sockets = []
    for name in names:
        with suppress(OSError):
            path = Path(os.fsdecode(name)).resolve()
            if path.is_socket():
                sockets.append(path)
    return sockets
