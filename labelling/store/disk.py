"""What kind of drive a folder is on."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from ...common.errors import StoreError

# With WSL's and virtual machines' views of the host's drives, whose locks are no better.
NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb", "smb3", "smbfs", "afpfs", "webdav", "davfs", "afs", "ncpfs"}
    | {"ceph", "glusterfs", "lustre", "gpfs", "beegfs", "sshfs", "rclone", "s3fs", "gcsfuse", "gvfsd-fuse"}
    | {"9p", "drvfs", "vboxsf", "vmhgfs-fuse", "prl_fs", "virtiofs", "a mapped drive"}
)
# A sync client replaces and locks files behind SQLite's back. Each leaves a mark at the top of its folder.
SYNC_MARKS = {
    ".dropbox.cache": "Dropbox",
    ".stfolder": "Syncthing",
    ".shortcut-targets-by-id": "Google Drive",
}
WINDOWS_REMOTE_DRIVE = 4
ONEDRIVE_VARIABLES = ("OneDrive", "OneDriveCommercial", "OneDriveConsumer")
MACOS_SYNCED = {"Library/CloudStorage": "a cloud service", "Library/Mobile Documents": "iCloud"}


def network_drive(folder: Path) -> str | None:
    """The kind of network drive or synced folder that `folder` is on, or would be. None for a local disk."""
    folder = folder.resolve()
    if folder.drive.startswith("\\\\"):
        return "a Windows share"
    if client := _sync_client(folder):
        return f"a folder that {client} syncs"
    deepest, kind = "", None
    for mount_point, file_system in _mounts(folder):  # a later mount hides an earlier one
        root = mount_point.rstrip(os.sep) + os.sep
        if len(root) >= len(deepest) and f"{folder}{os.sep}".startswith(root):
            is_network = file_system.lower().removeprefix("fuse.") in NETWORK_FILE_SYSTEMS
            deepest, kind = root, file_system if is_network else None
    # A virtual machine that boots from its host's file system has that to itself.
    return None if (deepest, kind) == (os.sep, "virtiofs") else kind


def _sync_client(folder: Path) -> str | None:
    roots = {Path(root): "OneDrive" for name in ONEDRIVE_VARIABLES if (root := os.environ.get(name))}
    for parent in (folder, *folder.parents):
        if client := roots.get(parent) or MACOS_SYNCED.get(f"{parent.parent.name}/{parent.name}"):
            return client
        with suppress(OSError):  # a parent that we may pass through, but not read
            for mark, client in SYNC_MARKS.items():
                if (parent / mark).exists():
                    return client
            if (parent / ".dropbox").is_file():  # the folder of that name, in a home, only holds settings
                return "Dropbox"
    return None


def _mounts(folder: Path) -> list[tuple[str, str]]:
    """Mount points that may hold `folder`, with their file systems."""
    if sys.platform == "win32":  # listing every drive there would wait for any that is offline
        is_mapped = ctypes.windll.kernel32.GetDriveTypeW(folder.anchor) == WINDOWS_REMOTE_DRIVE
        return [(folder.anchor, "a mapped drive")] if is_mapped else []
    return [(mount.mountpoint, mount.fstype) for mount in psutil.disk_partitions(all=True)]


def require_local(folder: Path) -> None:
    if kind := network_drive(folder):
        raise StoreError(
            f"{folder}: on a network drive ({kind}), where SQLite's locks are not safe. "
            "Use a local disk, outside any synced folder; `csirig mirror` copies a dataset to the network."
        )


def free_bytes(folder: Path) -> int:
    """Space on the drive that `folder` is on, or would be once made."""
    folder = folder.resolve()
    return psutil.disk_usage(str(next(path for path in (folder, *folder.parents) if path.exists()))).free
