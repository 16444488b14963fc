"""A chat-completions server that counts its calls. It is lean, so that no client waits on it."""

import asyncio
import json
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from benchmarks.speed import job

ARMS = {prompt: arm for arm, prompt in job.PROMPTS.items()}
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
HEAD = b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


class Mock:
    def __init__(self, size: int, delay: float) -> None:
        self.url = ""
        self.calls = 0
        self._delay = delay
        self._asked = {arm: bytearray(size) for arm in job.PROMPTS}

    @property
    def unasked(self) -> int:
        """The pairs of a prompt and a case that never came."""
        return sum(asked.count(0) for asked in self._asked.values())

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(EOFError, ConnectionError, asyncio.CancelledError):
            while True:
                length = LENGTH.search(await reader.readuntil(b"\r\n\r\n"))
                request = await reader.readexactly(int(length[1]) if length else 0)
                self.calls += 1
                try:
                    status, body = b"200 OK", self._complete(request)
                except (ValueError, LookupError, TypeError):
                    status, body = b"400 Bad Request", b'{"error": {"message": "not the job"}}'
                if self._delay:
                    await asyncio.sleep(self._delay)
                writer.write(HEAD % (status, len(body)) + body)

    def _complete(self, request: bytes) -> bytes:
        system, user = (message["content"] for message in json.loads(request)["messages"])
        arm, number = ARMS[system.strip()], job.number_of(user)
        self._asked[arm][number] = True
        message = {"role": "assistant", "content": job.answer(arm, number)}
        completion = {
            "id": f"call-{self.calls}",
            "object": "chat.completion",
            "created": 1,
            "model": "mock",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 40, "completion_tokens": 2, "total_tokens": 42},
        }
        return json.dumps(completion).encode()


@contextmanager
def serving(size: int, delay: float) -> Iterator[Mock]:
    """In a thread of this process, which otherwise only waits for the contestant."""
    mock = Mock(size, delay)
    with asyncio.Runner() as runner:
        server = runner.run(asyncio.start_server(mock.converse, "127.0.0.1", 0, backlog=1024))
        mock.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield mock
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
