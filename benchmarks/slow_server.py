"""A web server on loopback that delays every reply. It shares the cores with the loaders, so it does little else."""

import asyncio
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_RANGE = re.compile(rb"\r\nrange: bytes=(\d+)-(\d*)", re.IGNORECASE)


@contextmanager
def serving(folder: Path, delay: float) -> Iterator[str]:
    """The URL of `folder`, whose files have plain names."""
    contents = cache(lambda name: memoryview((folder / name).read_bytes()))

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while request := await reader.readuntil(b"\r\n\r\n"):
                method, path, _ = request.split(b" ", 2)
                body, status = contents(path[1:].decode()), "200 OK"
                if found := _RANGE.search(request):
                    size, start = len(body), int(found[1])
                    body = body[start : int(found[2] or size) + 1]
                    status = (
                        f"206 Partial Content\r\nContent-Range: bytes {start}-{start + len(body) - 1}/{size}"
                    )
                await asyncio.sleep(delay)
                writer.write(
                    f'HTTP/1.1 {status}\r\nETag: "1"\r\nContent-Length: {len(body)}\r\n\r\n'.encode()
                )
                if method != b"HEAD":
                    writer.write(body)
        writer.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
