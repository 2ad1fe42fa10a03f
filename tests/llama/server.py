"""A real llama.cpp server on loopback.

`llama-server` must be on the PATH, and LLAMA_MODEL must name a GGUF file, such as one that
`tests.llama.convert` wrote. LLAMA_TEMPLATE may name another chat template.
"""

import os
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2

from tests.helpers import free_port, wait_until


class LlamaServer:
    def __init__(self, context_tokens=4096):
        self._port, self._context_tokens = free_port(), context_tokens
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        template = os.environ.get("LLAMA_TEMPLATE", Path(__file__).with_name("template.jinja"))
        command = [
            *("llama-server", "--model", os.environ["LLAMA_MODEL"], "--no-webui"),
            *("--host", "127.0.0.1", "--port", str(self._port)),
            *("--ctx-size", str(self._context_tokens), "--parallel", "1", "--cache-ram", "0"),
            *("--predict", "100"),  # a weak model may never stop by itself
            *("--jinja", "--chat-template-file", template),
        ]
        with ExitStack() as undo:
            self._log = Path(undo.enter_context(tempfile.TemporaryDirectory())) / "log"
            log = undo.enter_context(self._log.open("w"))
            self._process = undo.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            undo.callback(self._process.terminate)
            client = httpx2.Client(base_url=self.url, timeout=600, trust_env=False)
            self._client = undo.enter_context(client)
            wait_until(self._is_ready)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._undo.close()

    def complete(self, **request):
        return self._client.post("/v1/chat/completions", json={"temperature": 0, **request})

    def prompt_of(self, **request):
        """Returns the text that the model would be given."""
        return (
            self._client.post("/apply-template", json=request).raise_for_status().json()["prompt"]
        )

    def accepts(self, tools):
        """Tells whether these tools get a grammar. If it cannot parse one, the server only logs."""
        failures = self._log.read_text(errors="replace").count("failed to parse grammar")
        reply = self.complete(
            messages=[{"role": "user", "content": "Hi."}], tools=tools, max_tokens=1
        )
        is_unparsed = (
            self._log.read_text(errors="replace").count("failed to parse grammar") > failures
        )
        return reply.is_success and not is_unparsed

    def _is_ready(self):
        assert self._process.poll() is None, self._log.read_text(errors="replace")
        with suppress(httpx2.TransportError):
            return self._client.get("/health").is_success
