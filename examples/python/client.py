"""Streams an answer from Baton over gRPC. README.md, a folder up, makes the stubs.

Usage: client.py HOST:PORT PROMPT
"""

import os
import sys

import grpc
from baton.v1 import inference_pb2, inference_pb2_grpc  # type: ignore[import-not-found]


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    address, prompt = sys.argv[1:]
    request = inference_pb2.GenerateRequest(
        chat={"messages": [{"role": "user", "content": prompt}]}, max_tokens=256, temperature=0
    )
    key = os.environ.get("BATON_API_KEY")
    metadata = (("authorization", f"Bearer {key}"),) if key else ()

    with grpc.insecure_channel(address) as channel:
        stub = inference_pb2_grpc.InferenceStub(channel)
        try:
            for response in stub.Generate(request, metadata=metadata, timeout=300):
                print(response.text, end="", flush=True)
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")
    print()


if __name__ == "__main__":
    main()
