"""A real router in front of a worker that only records what it is sent."""

import base64
import functools
import io
import json
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from numpy.typing import NDArray
from PIL import Image

from harness import FIXTURES, ROOT, Cluster, free_port, wait_until

Json = dict[str, Any]
Pixels = NDArray[np.uint8]

RESIZED = json.loads((FIXTURES / "resized_images.json").read_text())
# Added to the byte-level test tokenizer. The placeholder is beyond the worker's vocabulary.
OPENER, CLOSER, VIDEO, PLACEHOLDER = range(259, 263)
VOCABULARY = PLACEHOLDER
TOKENS = ["]<]start of image[>[", "]<]end of image[>[", "<|video|>", "<|image|>"]
TEMPLATE = """\
{%- for message in messages %}<|im_start|>{{ message.role }}:
{%- if message.content is string %}{{ message.content }}
{%- else %}{% for part in message.content %}
{{- '<|image|>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}
{%- for call in message.tool_calls or [] %}{{ call.function.arguments | tojson }}{% endfor %}
{{- '<|im_end|>' }}{% endfor %}"""


@functools.cache
def messages() -> dict[str, Any]:
    """The classes of baton.v1, by their short names."""
    with tempfile.NamedTemporaryFile() as output:
        protos = ["baton/v1/worker.proto", "baton/v1/inference.proto", "baton/v1/admin.proto"]
        command = ["protoc", "-I", str(ROOT / "proto"), "--include_imports", "-o", output.name]
        subprocess.run(command + protos, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(output.name).read_bytes()).file
    classes = message_factory.GetMessages(files)
    return {name.removeprefix("baton.v1."): kind for name, kind in classes.items()}


class RecordingWorker:
    """Answers with the token 97. While `failures` is left, it gives up after that token, once a
    second choice shows that the router has it. While `running` is clear, it holds its answers."""

    def __init__(self, version: int = 3, max_image_tokens: int = 5000) -> None:
        self.requests: list[Any] = []
        self.failures = 0
        self.running = threading.Event()
        self.running.set()
        self._stopped = threading.Event()
        model = {"vocab_size": VOCABULARY, "max_context": 100_000}
        self._status = messages()["WorkerStatus"](
            id=f"decode-{version}-{max_image_tokens}",
            role="WORKER_ROLE_DECODE",
            state="WORKER_STATE_READY",
            incarnation=1,
            protocol_version=version,
            page_size=16,
            model=model | {"max_image_tokens": max_image_tokens},
        )
        self._server = grpc.server(
            ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", -1)]
        )
        methods = [("Worker", "WatchStatus", self._watch), ("Decode", "Generate", self._generate)]
        for service, name, function in methods:
            handler: Any = grpc.unary_stream_rpc_method_handler(function)
            generic = grpc.method_handlers_generic_handler(f"baton.v1.{service}", {name: handler})
            self._server.add_generic_rpc_handlers([generic])
        self.address = f"127.0.0.1:{self._server.add_insecure_port(f'127.0.0.1:{free_port()}')}"

    def start(self, fingerprint: str) -> None:
        self._status.model.tokenizer_fingerprint = fingerprint
        self._server.start()

    def stop(self) -> None:
        self._stopped.set()
        self.running.set()
        self._server.stop(0).wait()

    def _watch(self, call: bytes, context: Any) -> Iterator[bytes]:
        yield self._status.SerializeToString()
        while not self._stopped.wait(0.2):
            yield self._status.SerializeToString()

    def _generate(self, call: bytes, context: Any) -> Iterator[bytes]:
        request = messages()["DecodeRequest"].FromString(call).request
        self.requests.append(request)
        self.running.wait()
        scored = [{"id": token} for token in request.prompt[1:] if request.prompt_logprobs]
        event = messages()["DecodeEvent"](tokens=[{"id": 97}], prompt_logprobs=scored)
        if self.failures:
            self.failures -= 1
            yield event.SerializeToString()
            wait_until(lambda: len(self.requests) > 1, "the other choices", 60)
            context.abort(grpc.StatusCode.UNAVAILABLE, "going away")
        event.finish_reason = "FINISH_REASON_LENGTH"
        yield event.SerializeToString()


def make_model(folder: Path, model_type: str, **files: Json) -> Path:
    """All that a router reads of a model with images. `files` are JSON files, by their stems."""
    folder.mkdir(exist_ok=True)
    shutil.copy(FIXTURES / "qwen3" / "tokenizer.json", folder)
    ids = {"image_token_id": PLACEHOLDER, "video_token_id": VIDEO}
    ids |= {"boi_token_id": OPENER, "eoi_token_id": CLOSER}
    files = {
        "config": {"model_type": model_type, "vision_config": {}, **ids},
        "tokenizer_config": {
            "tokenizer_class": "TokenizersBackend",
            "extra_special_tokens": TOKENS,
            "chat_template": TEMPLATE,
        },
        **files,
    }
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return folder


@functools.cache
def fingerprint() -> str:
    """That of the test tokenizer, as a real worker reports it."""
    with Cluster("--prefill", 0, quiet=True) as real:
        with grpc.insecure_channel(real.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
            get_status: Any = channel.unary_unary("/baton.v1.Admin/GetStatus")
            reply = get_status(b"", timeout=60)
        (worker,) = messages()["GetStatusResponse"].FromString(reply).workers
        return str(worker.status.model.tokenizer_fingerprint)


class Front(Cluster):
    def __init__(self, model: Path, *flags: object, workers: list[RecordingWorker] | None = None):
        super().__init__(*flags, model=model)
        self.recorders = workers or [RecordingWorker()]
        self.recorder = self.recorders[0]

    def launch(self) -> None:
        for worker in self.recorders:
            worker.start(fingerprint())
        addresses = ",".join(worker.address for worker in self.recorders)
        self.spawn("baton-router", *self.router_flags(), "--decode", addresses, *self.flags)

    def __exit__(self, failure: object = True, *_: object) -> None:
        try:
            super().__exit__(failure)
        finally:
            for worker in self.recorders:
                worker.stop()

    def pixels(self, file: bytes | str) -> Pixels:
        """What the worker gets for a file or a URL."""
        self.complete([PLACEHOLDER], images=[file if isinstance(file, str) else data_url(file)])
        (image,) = self.recorder.requests.pop().images
        return pixels_of(image)

    def refusal(self, file: bytes | str) -> str:
        images = [file if isinstance(file, str) else data_url(file)]
        return self.error("/v1/completions", {"prompt": [PLACEHOLDER], "images": images})

    def error(self, route: str, body: Json) -> str:
        response = self.post(route, body)
        assert response.status_code == 400, response.text
        return str(response.json()["error"]["message"])


def pixels_of(image: Any) -> Pixels:
    return np.frombuffer(image.pixels, np.uint8).reshape(image.height, image.width, 3)


def encoded(image: Image.Image | Pixels, kind: str = "PNG", **options: Any) -> bytes:
    output = io.BytesIO()
    picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
    picture.save(output, kind, **options)
    return output.getvalue()


def data_url(file: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(file).decode()
