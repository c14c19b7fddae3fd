"""The gRPC API, as a client that has no .proto files sees it through reflection."""

import math

import grpc
import pytest
from api_support import CONTEXT, ENDLESS, text_of, wait_for_requests
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

GENERATE = "baton.v1.Inference.Generate"
ENDLESS_REQUEST = {"text": "the", "max_tokens": ENDLESS, "ignore_eos": True}


@pytest.fixture(scope="module")
def channel(cluster):
    with grpc.insecure_channel(cluster.grpc_address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


@pytest.fixture(scope="module")
def call(channel):
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))

    def call(name, timeout=30, **fields):
        service, _, method_name = name.rpartition(".")
        method = pool.FindServiceByName(service).methods_by_name[method_name]
        request = GetMessageClass(method.input_type)
        stub = (channel.unary_stream if method.server_streaming else channel.unary_unary)(
            f"/{service}/{method_name}",
            request.SerializeToString,
            GetMessageClass(method.output_type).FromString,
        )
        return stub(request(**fields), timeout=timeout)

    return call


def test_reflection_lists_the_services(channel):
    services = set(ProtoReflectionDescriptorDatabase(channel).get_services())
    assert {"baton.v1.Inference", "baton.v1.Admin"} <= services


def test_list_models_and_status(call):
    (model,) = call("baton.v1.Inference.ListModels").models
    assert (model.name, model.max_context) == ("tiny", CONTEXT)
    before = call("baton.v1.Admin.GetStatus")
    (link,) = before.links
    assert before.healthy
    assert link.state == link.STATE_READY
    assert not before.warnings

    list(call(GENERATE, text="fresh", max_tokens=1))
    after = call("baton.v1.Admin.GetStatus")
    computed = [
        new.status.prompt_tokens_computed - old.status.prompt_tokens_computed
        for old, new in zip(before.workers, after.workers, strict=True)
    ]
    assert computed == [5, 0]


def test_generate_equals_http(cluster, call):
    fields = {"temperature": 2, "seed": 5, "max_tokens": 20, "ignore_eos": True}
    reply = cluster.chat("hi", **fields, logprobs=True, top_logprobs=2, return_token_ids=True)
    (choice,) = reply["choices"]
    chat = {"messages": [{"role": "user", "content": "hi"}]}
    parts = list(call(GENERATE, chat=chat, **fields, logprobs=2, return_prompt_token_ids=True))

    assert "".join(part.text for part in parts) == text_of(choice)
    assert [i for part in parts for i in part.token_ids] == choice["token_ids"]
    assert [i for part in parts for i in part.prompt_token_ids] == reply["prompt_token_ids"]
    assert [entry.chosen.logprob for part in parts for entry in part.logprobs] == [
        entry["logprob"] for entry in choice["logprobs"]["content"]
    ]
    assert [bool(part.finish_reason) for part in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[-1].usage.completion_tokens == 20


def test_cancelling_frees_the_workers(cluster, call):
    stream = call(GENERATE, **ENDLESS_REQUEST)
    assert next(stream).token_ids
    wait_for_requests(cluster, 1)
    stream.cancel()
    cluster.wait_clean()


def test_a_deadline_frees_the_workers(cluster, call):
    with pytest.raises(grpc.RpcError) as failure:
        list(call(GENERATE, timeout=0.5, **ENDLESS_REQUEST))
    assert failure.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    cluster.wait_clean()


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({}, "INVALID_ARGUMENT", "prompt must not be empty"),
        ({"token_ids": {"ids": [267]}}, "INVALID_ARGUMENT", "outside the vocabulary"),
        ({"text": "a", "temperature": math.nan}, "INVALID_ARGUMENT", "temperature"),
        ({"text": "a", "max_tokens": CONTEXT}, "INVALID_ARGUMENT", str(CONTEXT)),
        ({"text": "a" * (17 << 20)}, "INVALID_ARGUMENT", "the limit is"),
        (
            {"chat": {"messages": [{"role": "user"}], "template_kwargs_json": "["}},
            "INVALID_ARGUMENT",
            "template_kwargs_json",
        ),
        ({"text": "a", "model": "other"}, "NOT_FOUND", "'tiny'"),
    ],
)
def test_bad_requests(call, fields, code, cause):
    with pytest.raises(grpc.RpcError) as failure:
        list(call(GENERATE, **fields))
    assert failure.value.code().name == code
    assert cause in failure.value.details()
