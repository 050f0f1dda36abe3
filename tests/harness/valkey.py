"""A real Valkey or Redis on loopback, with a password. It saves nothing unless it is told to."""

import subprocess

import valkey

from tests.harness.process import eventually, free_port
from tests.harness.tools import tool

PASSWORD = "v@lkey"


class Valkey:
    def __init__(self, folder, *options, password=PASSWORD):
        self.folder, self.options, self._password = folder, options, password
        self.port = free_port()
        self.process = None
        self.url = f"redis://:v%40lkey@127.0.0.1:{self.port}/1"
        self._program = tool("valkey-server", "redis-server")

    def start(self):
        usual = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command = [self._program, *usual, "--requirepass", PASSWORD, *self.options]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(self._is_up)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def command(self, *words):
        with valkey.Valkey(
            "127.0.0.1", self.port, 1, self._password, decode_responses=True
        ) as client:
            return client.execute_command(*words)

    def _is_up(self):
        assert self.process.poll() is None
        try:
            return self.command("PING")
        except valkey.ConnectionError:
            return False
