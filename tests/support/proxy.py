"""A TCP proxy on loopback whose link can be cut, delayed or left half-open."""

import asyncio
import threading
from contextlib import suppress

FRONT, BACK = "127.0.0.2", "127.0.0.1"
DELAY_SECONDS = 0.4


class Proxy:
    """It offers the same ports at another host, since an actor looks for the data port where it found the learner."""

    def __init__(self, *ports):
        self._mode, self._connections = "open", []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers = [self._run(asyncio.start_server(self._accept, FRONT, port)) for port in ports]

    def set(self, mode):
        """`cut` resets connections. `half-open` swallows their bytes for good, and tells neither end."""
        self._run(self._set(mode))

    def close(self):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _set(self, mode):
        self._mode = mode
        for connection in self._connections:
            connection["dead"] |= mode == "half-open"
            for writer in connection["writers"] * (mode == "cut"):
                writer.transport.abort()

    async def _close(self):
        for server in self._servers:
            server.close()
        await self._set("cut")
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    async def _accept(self, reader, writer):
        connection = {"writers": [writer], "dead": self._mode == "half-open"}
        self._connections.append(connection)
        with suppress(OSError):
            if self._mode != "cut":
                back_reader, back_writer = await asyncio.open_connection(BACK, writer.get_extra_info("sockname")[1])
                connection["writers"].append(back_writer)
                await asyncio.gather(
                    self._pump(reader, back_writer, connection), self._pump(back_reader, writer, connection)
                )
        for end in connection["writers"]:
            end.close()
        self._connections.remove(connection)

    async def _pump(self, reader, writer, connection):
        while received := await reader.read(1 << 16):
            await asyncio.sleep(DELAY_SECONDS * (self._mode == "delayed"))
            if not connection["dead"]:
                writer.write(received)
        if not connection["dead"]:
            writer.close()
