"""Folders in which SQLite is not safe, although they look local."""

import pytest

from csirig.acquisition.queue.jobs import JobQueue
from csirig.common.errors import StoreError
from csirig.labelling.store import disk


def mount(monkeypatch, folder, kind):
    monkeypatch.setattr(disk, "_mounts", lambda _: [(str(folder), kind)])


@pytest.mark.parametrize(
    ("mark", "client"), [(".dropbox", "Dropbox"), (".dropbox.cache", "Dropbox"), (".stfolder", "Syncthing")]
)
def test_a_synced_folder_is_known_by_its_mark(tmp_path, mark, client):
    (tmp_path / "synced").mkdir()
    (tmp_path / "synced" / mark).touch()
    with pytest.raises(StoreError, match=client):
        disk.require_local(tmp_path / "synced" / "not" / "yet")
    disk.require_local(tmp_path / "beside")


def test_the_settings_of_dropbox_do_not_make_a_home_synced(tmp_path):
    (tmp_path / ".dropbox").mkdir()
    assert disk.network_drive(tmp_path / "data") is None


def test_onedrive_and_the_clouds_of_macos(tmp_path, monkeypatch):
    monkeypatch.setenv("OneDriveCommercial", str(tmp_path / "OneDrive - Lab"))
    assert "OneDrive" in disk.network_drive(tmp_path / "OneDrive - Lab" / "Documents")
    assert "cloud" in disk.network_drive(tmp_path / "Library" / "CloudStorage" / "Box" / "data")
    assert disk.network_drive(tmp_path / "OneDrive - Lab 2") is None


def test_a_hosts_folder_in_a_virtual_machine(tmp_path, monkeypatch):
    mount(monkeypatch, tmp_path, "virtiofs")
    assert disk.network_drive(tmp_path / "data") == "virtiofs"


def test_the_queue_refuses_a_home_on_the_network(tmp_path, monkeypatch):
    monkeypatch.setenv("CSIRIG_HOME", str(tmp_path))
    mount(monkeypatch, tmp_path, "nfs4")
    with pytest.raises(StoreError, match=r"nfs4.*CSIRIG_HOME"):
        JobQueue()
    assert not list(tmp_path.rglob("*.sqlite"))
