"""Machines on one host: each has its own site folder and, if it is asked for, its own network namespace."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Network:
    """A bridge with a namespace for each machine. It needs root."""

    host = "10.213.77.1"

    def __init__(self):
        self._bridge, self._names = f"lg{os.getpid()}", []
        ip(f"link add {self._bridge} type bridge")
        ip(f"addr add {self.host}/24 dev {self._bridge}")
        ip(f"link set {self._bridge} up")

    def add(self):
        self._names.append(name := f"{self._bridge}n{len(self._names)}")
        ip(f"netns add {name}")
        ip(f"link add {name} type veth peer name eth0 netns {name}")
        ip(f"link set {name} master {self._bridge} up")
        ip(f"-n {name} addr add {self.host[:-1]}{len(self._names) + 1}/24 dev eth0")
        ip(f"-n {name} link set eth0 up")
        return name

    def cut(self, name):
        """Packets vanish, and neither side is told."""
        ip(f"link set {name} nomaster")

    def mend(self, name):
        ip(f"link set {name} master {self._bridge}")

    def close(self):
        for name in self._names:
            ip(f"netns delete {name}")
        ip(f"link delete {self._bridge}")


class Machine:
    def __init__(self, folder, *args, namespace=None, **environ):
        self.folder, self.namespace, self._args = Path(folder), namespace, args
        self.environ = {"LOGOS_SITE": str(folder), **environ}
        self.folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self):
        inside = ["ip", "netns", "exec", self.namespace] if self.namespace else []
        command = [*inside, sys.executable, "-m", "logos", *map(str, self._args), "--json"]
        with open(self.folder / "stderr", "a") as errors:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | self.environ, stdout=subprocess.PIPE, stderr=errors
            )

    def wait_until_up(self):
        assert self.process.stdout.readline(), (self.folder / "stderr").read_text()
        return self

    def family(self):
        with contextlib.suppress(psutil.Error):
            return [root := psutil.Process(self.process.pid), *root.children(recursive=True)]
        return []

    def signal(self, action, processes=None):
        for process in processes or self.family():
            with contextlib.suppress(psutil.Error):
                getattr(process, action)()

    def kill(self, everything=True):
        self.signal("kill", self.family()[: None if everything else 1])
        self.process.communicate() if everything else self.process.wait()

    def drain(self):
        self.process.terminate()
        self.process.communicate()
