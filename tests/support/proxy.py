import asyncio

from support.programs import free_port


class Proxy:
    """A TCP relay on loopback that can cut a link, go silent, or lose the reply to a request."""

    def __init__(self, upstream_port):
        self.port = free_port()
        self.silent = False
        self.cut_after = None
        """Bytes or a pattern: the next client data with it is passed on, and its reply lost with the link."""
        self._upstream_port = upstream_port
        self._links = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        links = list(self._links)
        self.cut()
        await asyncio.gather(*links)

    def cut(self):
        for link in self._links:
            link.cancel()

    def _is_last(self, data):
        return self.cut_after in data if isinstance(self.cut_after, bytes) else self.cut_after.search(data)

    async def _relay(self, client_reader, client_writer):
        self._links.add(asyncio.current_task())
        writers, pumps = [client_writer], []
        try:
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._upstream_port)
            writers.append(server_writer)
            pumps.append(asyncio.create_task(self._pump(client_reader, server_writer, upward=True)))
            pumps.append(asyncio.create_task(self._pump(server_reader, client_writer, upward=False)))
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            for pump in pumps:
                pump.cancel()
            for writer in writers:
                writer.close()
            self._links.discard(asyncio.current_task())

    async def _pump(self, reader, writer, upward):
        try:
            while data := await reader.read(65536):
                if self.silent:
                    continue
                writer.write(data)
                if upward and self.cut_after and self._is_last(data):
                    self.cut_after = None
                    return
                await writer.drain()
        except OSError:
            pass
