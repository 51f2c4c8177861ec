"""Calls examples/models.yaml with OpenAI's own client. scripts/test-models runs this."""

import os
import re
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import openai

EXAMPLE = Path(__file__).parents[2] / "examples" / "models.yaml"
QUESTION = [{"role": "user", "content": 'Name a fruit. {"model": "large"}'}]


def unused_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Example(unittest.TestCase):
    def serve(self, manifest: str, models: tuple[str, ...] = ("small", "large")) -> openai.OpenAI:
        directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (directory / "models.yaml").write_text(manifest)
        for name in models:
            (directory / f"{name}.gguf").symlink_to(os.environ["ROUSE_TEST_MODEL"])
        address = f"127.0.0.1:{unused_port()}"
        command = [os.environ["ROUSE_TEST_BINARY"], "run", "-f", "models.yaml", f"--listen={address}"]
        self.log = directory / "log"
        with self.log.open("w") as log:
            self.rouse = self.enterContext(subprocess.Popen(command, cwd=directory, stdout=log, stderr=log))
        self.addCleanup(self.rouse.terminate)
        deadline = time.monotonic() + 30
        while address not in self.log.read_text():
            self.assertLess(time.monotonic(), deadline, self.log.read_text())
            time.sleep(0.05)
        client = openai.OpenAI(base_url=f"http://{address}/v1", api_key="unused", max_retries=0, timeout=120)
        return self.enterContext(client)

    def running(self) -> set[str]:
        """Returns the models whose servers descend from Rouse."""
        pids = [str(self.rouse.pid)]
        commands = ""
        for pid in pids:
            commands += Path(f"/proc/{pid}/cmdline").read_text()
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                pids.extend(children.read_text().split())
        return set(re.findall(r"(\w+)\.gguf", commands))

    def test_a_list_and_an_unknown_model_wake_nothing(self) -> None:
        client = self.serve(EXAMPLE.read_text())
        self.assertEqual([model.id for model in client.models.list()], ["large", "small"])
        with self.assertRaisesRegex(openai.NotFoundError, "medium") as raised:
            client.chat.completions.create(model="medium", messages=QUESTION)
        self.assertEqual(raised.exception.code, "model_not_found")
        self.assertEqual(self.running(), set())

    def test_only_the_named_model_wakes_and_answers(self) -> None:
        client = self.serve(EXAMPLE.read_text())
        reply = client.chat.completions.create(model="small", messages=QUESTION, max_tokens=8)
        self.assertEqual((reply.model, self.running()), ("small", {"small"}))
        self.assertTrue(reply.choices[0].message.content)

        chunks = list(client.chat.completions.create(model="large", messages=QUESTION, max_tokens=8, stream=True))
        self.assertEqual(({chunk.model for chunk in chunks}, self.running()), ({"large"}, {"small", "large"}))
        self.assertTrue("".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices))

    def test_a_stream_that_was_kept_alive_is_read_whole(self) -> None:
        client = self.serve(EXAMPLE.read_text().replace("streamKeepAlive: 10s", "streamKeepAlive: 1s").replace(
            "command: [llama-server,", """command: [sh, -c, 'sleep 3; exec "$@"', sh, llama-server,"""
        ))
        stream = client.chat.completions.create(model="small", messages=QUESTION, max_tokens=8, stream=True)
        self.assertNotIn("llama", stream.response.headers.get("server", ""))
        self.assertEqual([chunk.choices[0].finish_reason is None for chunk in stream if chunk.choices][-2:], [True, False])

    def test_a_model_that_cannot_start_is_an_error_that_the_client_raises(self) -> None:
        impatient = "streamKeepAlive: 1s\n  timeouts: {readiness: 3s}"
        client = self.serve(EXAMPLE.read_text().replace("streamKeepAlive: 10s", impatient), models=())
        with self.assertRaises(openai.InternalServerError) as raised:
            client.chat.completions.create(model="small", messages=QUESTION)
        self.assertEqual((raised.exception.status_code, raised.exception.type), (504, "server_error"))

        stream = client.chat.completions.create(model="small", messages=QUESTION, stream=True)
        with self.assertRaises(openai.APIError):
            list(stream)


if __name__ == "__main__":
    unittest.main()
