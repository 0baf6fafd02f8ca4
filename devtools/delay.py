"""A relay that adds a round trip to each request. It parses nothing, so it takes little of the cores under test."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def delayed(port: int, round_trip: float) -> Iterator[str]:
    """Yields the endpoint that stands for a loopback port."""
    loop, relays = asyncio.new_event_loop(), []

    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while chunk := await reader.read(2**16):
                loop.call_later(round_trip / 2, lambda chunk=chunk: writer.is_closing() or writer.write(chunk))
        loop.call_later(round_trip, writer.close)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relays.append(asyncio.current_task())  # the loop holds its tasks only weakly
        answers, upstream = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, upstream), pump(answers, writer))

    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0, backlog=512))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
