"""Runs a real Gitea on loopback, with everything that calls out turned off."""

import os
import platform
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

NOBODY = 65534
STARTUP_SECONDS = 180
SCOPES = {"writer": "all", "reader": "read:organization,read:repository,read:issue,read:user"}
SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {home}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[repository]
DISABLE_MIGRATIONS = true
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"""
TURNED_OFF = ["cron", "cron.update_checker", "mirror", "mailer", "federation", "actions", "packages", "oauth2"]


def runnable(program, home):
    """The program, or a script that emulates it. Git hooks run Gitea by its argv[0], so that must be the script."""
    with open(program, "rb") as file:
        header = file.read(20)
    is_x86_elf = header.startswith(b"\x7fELF") and header[18] == 0x3E
    if not is_x86_elf or platform.machine() == "x86_64":
        return program
    script = Path(home, "emulated-gitea")
    # On one core, because Go's runtime relies on x86's memory order.
    emulator = f"taskset -c {max(os.sched_getaffinity(0))} qemu-x86_64-static -L /usr/x86_64-linux-gnu"
    script.write_text(f'#!/bin/sh\nexec {emulator} -0 "$0" {shlex.quote(program)} "$@"\n')
    script.chmod(0o755)
    return script


@contextmanager
def gitea(program):
    """Gives the server's URL, and two tokens of its administrator, "user-0": one for anything, one to read."""
    with tempfile.TemporaryDirectory(prefix="gitea-") as home:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings, log = Path(home, "app.ini"), Path(home, "output.log")
        off = "".join(f"[{section}]\nENABLED = false\n" for section in TURNED_OFF)
        settings.write_text(SETTINGS.format(port=port, home=home) + off)
        options = {"cwd": home, "env": {"PATH": os.environ["PATH"], "HOME": home, "USER": "gitea"}}
        if os.getuid() == 0:  # Gitea refuses to run as root
            options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            program = shutil.copy(program, home)
            for path in (home, settings):
                os.chown(path, NOBODY, NOBODY)
        command = [runnable(program, home), "--work-path", home, "--config", settings]

        def run(arguments):
            result = subprocess.run(command + arguments.split(), capture_output=True, text=True, **options)
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        run("migrate")
        account = "--username user-0 --email user-0@example.com --random-password --must-change-password=false"
        run(f"admin user create --admin {account}")
        tokens = [
            run(f"admin user generate-access-token --username user-0 --token-name {name} --scopes {scopes} --raw")
            for name, scopes in SCOPES.items()
        ]
        url = f"http://127.0.0.1:{port}"
        with (
            log.open("w") as output,
            subprocess.Popen([*command, "web"], stdout=output, stderr=output, **options) as web,
        ):
            try:
                deadline = time.monotonic() + STARTUP_SECONDS
                while not is_listening(port):
                    assert web.poll() is None and time.monotonic() < deadline, log.read_text()
                    time.sleep(0.2)
                yield url, *(printed.split()[-1] for printed in tokens)
            finally:
                web.kill()


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def token_of(url, user, password):
    """A token that only reads. Gitea issues one only against a password."""
    with requests.Session() as session:
        session.trust_env = False
        body = {"name": "reader", "scopes": SCOPES["reader"].split(",")}
        response = session.post(f"{url}/api/v1/users/{user}/tokens", json=body, auth=(user, password), timeout=120)
    assert response.ok, response.text
    return response.json()["sha1"]


def client(url, token):
    """Gives a function that calls the API, as the user named by `sudo` if there is one."""
    session = requests.Session()
    session.trust_env = False

    def call(method, path, sudo=None, **body):
        headers = {"Authorization": f"token {token}", "Sudo": sudo}
        response = session.request(method, f"{url}/api/v1{path}", json=body or None, headers=headers, timeout=120)
        assert response.ok, response.text
        return response.json() if response.content else None

    return call
