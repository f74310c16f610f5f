"""Real line-protocol servers of a test's own, on loopback, and what they hold."""

import json
import socket
import subprocess
import time

import httpx2

from support.programs import free_port, need


class _Server:
    """It can be stopped, and started again with its data on the same port."""

    auth = None

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.folder = folder / f"server-{self.port}"
        self.folder.mkdir()

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        while True:
            assert self.process.poll() is None, log.read_text()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.01)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def ask(self, path, body=None, **query):
        with httpx2.Client(trust_env=False, verify=False, auth=self.auth, timeout=60) as client:
            return client.post(self.url + path, params=query, content=body).raise_for_status()


class InfluxDB(_Server):
    """Debian's 1.6. `http` and `data` are more lines for those sections of its config."""

    def __init__(self, folder, http="", data=""):
        super().__init__(folder)
        config = self.folder / "influxdb.conf"
        config.write_text(f"""
            reporting-disabled = true
            reporting-enabled = false
            bind-address = "127.0.0.1:{free_port()}"
            [meta]
            dir = "{self.folder}/meta"
            [monitor]
            store-enabled = false
            [data]
            dir = "{self.folder}/data"
            wal-dir = "{self.folder}/wal"
            {data}
            [http]
            bind-address = "127.0.0.1:{self.port}"
            {http}
        """)
        self.command = [need("influxd"), "run", "-config", config]

    def query(self, text, database=""):
        [result] = self.ask("/query", q=text, db=database, epoch="u").json()["results"]
        assert "error" not in result, result
        return result.get("series", [])

    def points(self, database, measurement="samples"):
        """Each point's tags and fields, oldest first, with its `time` in microseconds."""
        points = [
            {key: value for key, value in zip(series["columns"], row, strict=True) if value is not None}
            for series in self.query(f'select * from "{measurement}"', database)
            for row in series["values"]
        ]
        return sorted(points, key=lambda point: point["time"])


class VictoriaMetrics(_Server):
    def __init__(self, folder, *flags):
        super().__init__(folder)
        place = f"-httpListenAddr=127.0.0.1:{self.port}", f"-storageDataPath={self.folder}/data"
        self.command = [need("victoria-metrics"), *place, *flags]

    def series(self, selector):
        """Each is {metric, values, timestamps}, with times in milliseconds."""
        self.ask("/internal/force_flush")
        lines = self.ask("/api/v1/export", start=1, end=2**32, **{"match[]": selector}).content.splitlines()
        return [json.loads(line) for line in lines]
