"""A TCP relay that delays each direction by 25 ms: python -m benchmarks.relay ADDRESS. It prints its port."""

import asyncio
import sys
import time

DELAY = 0.025


async def pump(reader, writer):
    line = asyncio.Queue()

    async def deliver():
        while item := await line.get():
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
            await writer.drain()

    delivery = asyncio.create_task(deliver())
    try:
        while data := await reader.read(1 << 18):
            line.put_nowait((time.monotonic() + DELAY, data))
    finally:
        line.put_nowait(None)
        await asyncio.gather(delivery, return_exceptions=True)
        writer.close()


async def relay(reader, writer):
    await asyncio.sleep(2 * DELAY)  # TCP's own handshake
    far_reader, far_writer = await asyncio.open_connection(sys.argv[1], 22, limit=1 << 20)
    await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer), return_exceptions=True)


async def main():
    server = await asyncio.start_server(relay, "127.0.0.1", 0, limit=1 << 20)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
