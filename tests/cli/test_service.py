"""`csirig serve` at boot has no shell, and must still have what the shell had."""

import os
import shlex
import sys
from xml.etree import ElementTree

import pytest
from night_helpers import listening_inbox, until
from typer.testing import CliRunner

from csirig.acquisition.monitoring.alerts import Channels, ServiceAlerts, load_channels, save_channels
from csirig.cli.main import app
from csirig.cli.web.access import token_for

TOKEN = "a-token-of-enough-letters"


def command(*arguments, status=0, **environment):
    result = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_the_unit_starts_this_installation():
    unit = command("serve", "--unit", "--port", 80, CSIRIG_SHARED="/srv/100% shared").stdout
    assert f"ExecStart={shlex.quote(sys.executable)} -m csirig.cli serve --host 127.0.0.1 --port 80\n" in unit
    assert os.environ["CSIRIG_HOME"] in unit and "'CSIRIG_SHARED=/srv/100%% shared'" in unit


def test_secrets_reach_the_service_but_not_its_unit():
    url = "json://127.0.0.1/s3cret"
    result = command("serve", "--unit", CSIRIG_ALERTS=url, CSIRIG_TOKEN=TOKEN)
    assert "--with-token" in result.stdout and "s3cret" not in result.output and TOKEN not in result.output
    assert load_channels().urls == (url,) and token_for("127.0.0.1", on_loopback_too=True) == TOKEN


def test_a_running_service_gets_the_alerts_that_passed_their_test():
    with listening_inbox() as inbox, ServiceAlerts(load_channels()) as service:
        inbox.refusals = 1
        command("alerts", "test", status=1, CSIRIG_ALERTS=inbox.url)
        assert load_channels() == Channels()
        save_channels(Channels(urls=(f"{inbox.url}/earlier",)))
        command("alerts", "test", CSIRIG_ALERTS=inbox.url, CSIRIG_HEARTBEAT=inbox.heartbeat_url)
        service.send("failed", "from the service")
        service.beat()
        until(lambda: inbox.bodies("failed") == ["from the service"] * 2 and len(inbox.beats) == 2)


@pytest.mark.parametrize("name", ["home", "R&D <lab> Zoë" if os.name != "nt" else "R&D lab Zoë"])
def test_the_windows_task_names_its_state_folder_and_never_times_out(tmp_path, name):
    result = command("serve", "--task", tmp_path / "task.xml", CSIRIG_HOME=str(tmp_path / name))
    task = ElementTree.parse(tmp_path / "task.xml")
    assert task.findtext(".//{*}Command") == sys.executable and task.find(".//{*}BootTrigger") is not None
    assert str(tmp_path / name / "serve.log") in task.findtext(".//{*}Arguments")
    assert task.findtext(".//{*}ExecutionTimeLimit") == "PT0S" and "schtasks /Create" in result.stderr
