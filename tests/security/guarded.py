"""What the tests of credentials and monitoring share."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (  # type: ignore[import-untyped]
    ProtoReflectionDescriptorDatabase,
)

from harness import BIN, DEVICE, FIXTURES

QWEN = FIXTURES / "qwen3"
COMPLETIONS = "/v1/completions"
SHORT = {"prompt": "the", "max_tokens": 2}
UP = ("baton", "up", "--model", QWEN, "--device", DEVICE, "--http-port", 0, "--grpc-port", 0)


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


def run(program: str, *arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [BIN / program, *map(str, arguments)],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )


def failure(program: str, *arguments: object, **variables: str) -> str:
    result = run(program, *arguments, **variables)
    assert (result.returncode, result.stdout) == (1, ""), result
    return result.stderr


def write_keys(folder: Path, *keys: object) -> Path:
    path = folder / "keys.json"
    path.write_text(json.dumps({"keys": keys}))
    return path


def make_certificate(folder: Path, name: str, names: str, signer: str = "") -> tuple[Path, Path]:
    """The certificate and the key. `signer` is the name of an earlier one."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-noenc", "-days", "2", "-subj", f"/CN={name}", "-out", certificate.name]
    command += ["-keyout", key.name, "-addext", f"subjectAltName={names}"]
    command += ["-addext", "keyUsage=digitalSignature,keyCertSign"]
    if signer:
        command += ["-CA", f"{signer}.pem", "-CAkey", f"{signer}.key"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=60)
    return certificate, key


class Rpc:
    """A gRPC client that learns the messages through reflection."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self._pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))

    def __call__(self, name: str, headers: dict[str, str], **fields: object) -> Any:
        service, _, method_name = f"baton.v1.{name}".rpartition(".")
        method = self._pool.FindServiceByName(service).methods_by_name[method_name]
        request = GetMessageClass(method.input_type)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        stub = kind(
            f"/{service}/{method_name}",
            request.SerializeToString,
            GetMessageClass(method.output_type).FromString,
        )
        return stub(request(**fields), metadata=tuple(headers.items()), timeout=60)

    def generate(self, headers: dict[str, str], text: str = "the") -> list[Any]:
        return list(self("Inference.Generate", headers, text=text, max_tokens=2))


def open_channel(address: str, authority: Path | None = None) -> grpc.Channel:
    """It has a connection of its own."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if authority is None:
        return grpc.insecure_channel(address, options)
    credentials = grpc.ssl_channel_credentials(authority.read_bytes())
    return grpc.secure_channel(address, credentials, options)


def is_alive(channel: grpc.Channel) -> bool:
    check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
    try:
        reply: bytes = check(b"", timeout=30)
    except grpc.RpcError:
        return False
    return reply == b"\x08\x01"


@contextmanager
def refused(code: str) -> Iterator[pytest.ExceptionInfo[grpc.RpcError]]:
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == code, caught.value
