"""PostgreSQL and NATS servers of our own, in temporary folders."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time

import psycopg


def find(program):
    return shutil.which(
        program,
        path=os.pathsep.join([*sorted(glob.glob("/usr/lib/postgresql/*/bin"))[::-1], os.environ["PATH"], "/usr/sbin"]),
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Postgres:
    def __init__(self, host="127.0.0.1"):
        self.host, self.port, self._numbers = host, free_port(), itertools.count()
        self.folder = tempfile.mkdtemp(prefix="logos-postgres-")
        self._user = {"user": "nobody"} if os.getuid() == 0 else {}  # It refuses to run as root.
        if self._user:
            shutil.chown(self.folder, "nobody")
        self._run("initdb", "--no-sync", "--auth=trust", "--username=logos", "--encoding=UTF8", "--locale=C")
        with open(f"{self.folder}/pg_hba.conf", "a") as rules:
            rules.write("host all logos samenet trust\n")
        self.start()

    def _run(self, program, *args):
        command = [find(program), "-D", self.folder, *args]
        subprocess.run(command, cwd="/", check=True, capture_output=True, **self._user)

    def start(self):
        options = f"-h {self.host} -p {self.port} -k '' -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "-l", f"{self.folder}/server.log", "-o", options)

    def stop(self):
        """As in a crash: no checkpoint, and no word to its clients."""
        self._run("pg_ctl", "stop", "--wait", "-m", "immediate")

    def url(self, database):
        return f"postgresql://logos@{self.host}:{self.port}/{database}"

    def database(self):
        name = f"log{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def close(self):
        if os.path.exists(f"{self.folder}/postmaster.pid"):
            self.stop()
        shutil.rmtree(self.folder)


class Nats:
    def __init__(self, *options, host="127.0.0.1"):
        self.host, self.port, self._options = host, free_port(), options
        self.url = f"nats://{host}:{self.port}"
        self.start()

    def start(self):
        command = [find("nats-server"), "--addr", self.host, "--port", str(self.port), *map(str, self._options)]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while self._process.poll() is None:
            try:
                return socket.create_connection((self.host, self.port)).close()
            except OSError:
                time.sleep(0.01)
        raise RuntimeError(f"{command} ended with status {self._process.returncode}.")

    def stop(self):
        self._process.kill()
        self._process.wait()

    close = stop
