"""Real S3 and HTTP servers on loopback, behind a relay that counts, delays and breaks their replies."""

import asyncio
import json
import socket
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

HOST = "127.0.0.1"
KEY, SECRET = "dummy-key-id", "dummy-secret-never-shown"
BUCKET = "data"
_MOST_SECONDS_TO_START = 120
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class SeaweedFS:
    """One `weed` process, whose files are served both by its S3 gateway and over plain HTTP."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self.ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
        user = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        self.start()
        self.send("PUT", "first", b"Writing this makes the bucket.")

    def start(self):
        settings = self.ports | {
            "dir": self._folder,
            "ip": HOST,
            "s3.config": self._folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            # A server takes nothing into its volumes for the first 15 seconds, so small files go elsewhere.
            "filer.saveToFilerLimit": 32 << 20,
            "filer.maxMB": 32,
            "volume.max": 32,
            "volume.minFreeSpace": "1MiB",
            "volume.preStopSeconds": 0,
        }
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in settings.items())]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        deadline = time.monotonic() + _MOST_SECONDS_TO_START
        while time.monotonic() < deadline and self._process.poll() is None:
            with suppress(OSError), socket.create_connection((HOST, self.ports["s3.port"])):
                return
            time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"weed did not start:\n{(self._folder / 'log').read_text()[-2000:]}")

    def stop(self):
        self._process.kill()
        self._process.wait()
        for port in self.ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()

    def send(self, method, key, data=None, attempts=20):
        with closing(HTTPConnection(HOST, self.ports["filer.port"])) as connection:
            connection.request(method, quote(f"/buckets/{BUCKET}/{key}"), data)
            reply = connection.getresponse()
            if reply.status < 300:
                return
            assert attempts, reply.read()
        # A large file can be refused while the server makes its first volume.
        time.sleep(1)
        self.send(method, key, data, attempts - 1)


class Relay:
    """Passes connections on to `port`. Each request waits for `delay` seconds, and takes the next of `faults`.

    A fault is a status such as 503, "drop" (no reply), "cut" (half a reply), "stall" (no reply, ever) or `None`.
    """

    def __init__(self, port):
        self.target = port
        self.reset()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, HOST, 0, backlog=1024))
        self.address = f"http://{HOST}:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def reset(self):
        self.delay, self.faults = 0.0, []
        self.requests, self.bytes_sent = [], 0
        """The head of each request, as text; and the length of all replies."""

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)

    async def _serve(self, from_client, to_client):
        cuts = []

        async def pass_replies():
            with suppress(OSError):
                while data := await from_server.read(1 << 20):
                    if cuts and (body := data.partition(b"\r\n\r\n")[2] if data[:5] == b"HTTP/" else data):
                        to_client.write(data[: len(data) - len(body) // 2 - 1])
                        break
                    self.bytes_sent += len(data)
                    to_client.write(data)
                    await to_client.drain()
            to_client.close()

        with ExitStack() as stack, suppress(OSError, asyncio.IncompleteReadError):
            stack.callback(to_client.close)
            from_server, to_server = await asyncio.open_connection(HOST, self.target)
            stack.callback(to_server.close)
            stack.callback(asyncio.create_task(pass_replies()).cancel)
            while head := await from_client.readuntil(b"\r\n\r\n"):
                self.requests.append(head.decode("latin-1"))
                fault = self.faults.pop(0) if self.faults else None
                await asyncio.sleep(self.delay)
                if fault == "drop":
                    break
                if isinstance(fault, int):
                    to_client.write(b"HTTP/1.1 %d Fault\r\nContent-Length: 0\r\n\r\n" % fault)
                elif fault != "stall":
                    cuts += [fault] * (fault == "cut")
                    to_server.write(head)


class Served(Relay):
    """What a test sees of a server. `options` are the `storage_options` that reach it."""

    def __init__(self, server, protocol):
        super().__init__(server.ports["s3.port" if protocol == "s3" else "filer.port"])
        self._weed = server
        self.root = f"s3://{BUCKET}" if protocol == "s3" else f"{self.address}/buckets/{BUCKET}"
        self.options = (
            {"endpoint_url": self.address, "key": KEY, "secret": SECRET} if protocol == "s3" else {}
        )

    def upload(self, path):
        """Copy a file or a folder to a new place, and give its URL."""
        path, top = Path(path), uuid.uuid4().hex[:8]
        files = [each for each in [path, *path.rglob("*")] if each.is_file()]
        keys = [f"{top}/{file.relative_to(path.parent).as_posix()}" for file in files]
        for key, file in zip(keys, files, strict=True):
            self._weed.send("PUT", key, file.read_bytes())
        return f"{self.root}/{top}/{path.name}"

    def put(self, url, data):
        self._weed.send("PUT", url.removeprefix(f"{self.root}/"), data)

    def delete(self, url):
        self._weed.send("DELETE", url.removeprefix(f"{self.root}/"))

    def stop(self):
        """Kill the server."""
        self._weed.stop()

    def start(self):
        self._weed.start()

    def restart(self):
        self.stop()
        self.start()
