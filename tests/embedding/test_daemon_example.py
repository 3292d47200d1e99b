import signal
import subprocess
import sys
from pathlib import Path

import requests

from tests.embedding.scenes import eventually
from tests.support import PATIENCE

DAEMON = Path(__file__).parents[2] / "docs/examples/daemon.py"


def test_the_daemon_syncs_its_tenants_again_and_again_and_ends_cleanly_on_sigterm(tmp_path):
    out, log = tmp_path / "out", tmp_path / "log"
    command = [sys.executable, DAEMON, out, "--port", "0", "--every", "0.05"]
    with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as daemon:
        try:
            url = daemon.stdout.readline().split()[-1]

            def get(path):
                return requests.get(url + path, timeout=PATIENCE)

            eventually(lambda: list(get("/status").json()["last"].values()) == ["SUCCESSFUL"] * 3)
            assert eventually(lambda: get("/status").json()["now"]["syncs"])[0]["waiting_on"]
            assert 'status="SUCCESSFUL"' in get("/metrics").text
            assert get("/other").status_code == 404
            daemon.send_signal(signal.SIGTERM)
            assert daemon.wait(PATIENCE) == 0
        finally:
            daemon.kill()
    assert "Traceback" not in log.read_text()
    written = {tenant.name: (tenant / "UserUsage.jsonl").read_text().count("\n") for tenant in out.glob("[!.]*")}
    assert written == {"acme": 65, "globex": 65, "initech": 65}
