"""Model ids: downloading from a mock hub into the Hugging Face cache."""

import fcntl
import json
import os
import pty
import subprocess

import huggingface_hub
import pytest
from commands import BATON, UP, baton, environment, failure, serve
from mock_hub import MockHub, etag_of

from harness import FIXTURES

MODEL = "example/tiny"
FOLDER = "models--example--tiny"
INDEX = "model.safetensors.index.json"
SHARD = "model-00001-of-00003.safetensors"
FILES = {
    path.name: path.read_bytes()
    for path in (FIXTURES / "llama").iterdir()
    if path.name != "expected.jsonl"
}
SHARD_BLOB = etag_of(SHARD, FILES[SHARD])
PLAN = ("plan", "--device", "cpu", "--model", MODEL)


@pytest.fixture
def hub():
    server = MockHub(MODEL)
    server.publish(FILES | {"pytorch_model.bin": b"unused", "extra.safetensors": b"unused"})
    yield server
    server.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def env(hub, cache):
    return {"HF_ENDPOINT": hub.url + "/", "HF_HOME": cache.parent}


def start(env, *flags):
    """Serves the model for a moment, and returns the log."""
    with serve("--model", MODEL, "--prefill", 0, *flags, env=env) as server:
        assert server.name == MODEL
        return server.log()


def snapshot(cache, revision="main"):
    commit = (cache / FOLDER / "refs" / revision).read_text()
    folder = cache / FOLDER / "snapshots" / commit
    files = [path for path in folder.rglob("*") if not path.is_dir()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def leave_partial(cache, content):
    path = cache / FOLDER / "blobs" / f"{SHARD_BLOB}.incomplete"
    path.parent.mkdir(parents=True)
    path.write_bytes(content)


def ranges(hub):
    return [call.range for call in hub.downloads() if call.file == SHARD]


def test_a_router_gets_the_processors_files_and_a_tiktoken_vocabulary(hub, env, cache):
    config = json.loads(FILES["config.json"]) | {"vision_config": {}}
    wanted = {"config.json": json.dumps(config).encode(), "tiktoken.model": b"YQ== 0"}
    wanted |= {"processor_config.json": b"{}", "preprocessor_config.json": b"{ }"}
    hub.publish(wanted | {"tokenization_kimi.py": b"unused"})
    assert baton("download", "--model", MODEL, "--tokenizer-only", env=env).returncode == 0
    assert snapshot(cache) == wanted


def test_it_fetches_what_it_needs_once_and_huggingface_hub_can_use_it(hub, env, cache):
    start(env)
    assert snapshot(cache) == FILES
    assert sorted(call.file for call in hub.downloads()) == sorted(FILES)

    hub.calls.clear()
    start(env)
    assert [(call.method, call.file) for call in hub.calls] == [("HEAD", "config.json")]

    for name in FILES:
        huggingface_hub.hf_hub_download(MODEL, name, cache_dir=cache, local_files_only=True)
    scan = huggingface_hub.scan_cache_dir(cache)
    assert not scan.warnings
    assert scan.size_on_disk == sum(map(len, FILES.values()))


def test_it_uses_what_huggingface_hub_downloaded(hub, env, cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    for name in FILES:
        huggingface_hub.hf_hub_download(MODEL, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.calls.clear()
    start(env | {"HF_HUB_OFFLINE": "true"})
    assert hub.calls == []
    start(env)
    assert hub.downloads() == []


def test_a_cached_model_outlives_the_hub(hub, env):
    start(env)
    hub.refuse = lambda call: 503
    assert "using the cached copy" in start(env)


def test_an_incomplete_cache_is_not_served_offline(hub, env):
    assert "HF_HUB_OFFLINE" in failure(*PLAN, env=env | {"HF_HUB_OFFLINE": 1})
    assert baton(*PLAN, env=env).returncode == 0
    configs = {"config.json", "generation_config.json", "hf_quant_config.json"}
    assert {call.file for call in hub.calls} == configs
    assert "model.safetensors" in failure(*UP, "--model", MODEL, env=env | {"HF_HUB_OFFLINE": 1})


def test_revisions_share_blobs_and_move_only_when_whole(hub, env, cache):
    start(env)
    added = "additional_chat_templates/tool_use.jinja"
    changed = FILES | {added: b"{{ messages[0].content }}"}
    commit = hub.publish(changed)
    hub.publish(changed, "refs/pr/1")
    assert baton(*PLAN, env=env).returncode == 0
    assert snapshot(cache) == FILES

    hub.calls.clear()
    start(env, "--revision", "refs/pr/1")
    assert snapshot(cache, "refs/pr/1") == changed
    assert [call.file for call in hub.downloads()] == [added]
    assert baton(*PLAN, "--revision", commit, env=env).returncode == 0
    assert "revision v9" in failure(*PLAN, "--revision", "v9", env=env)


def test_a_dropped_connection_resumes(hub, env, cache):
    hub.tamper = lambda body: body[:80_000]
    start(env)
    assert ranges(hub) == [None, "bytes=80000-"]
    assert snapshot(cache) == FILES


@pytest.mark.parametrize(
    ("partial", "honour_ranges", "expected"),
    [
        (FILES[SHARD][:1000], True, ["bytes=1000-"]),
        (FILES[SHARD][:1000], False, ["bytes=1000-"]),
        (b"x" * 1000, True, ["bytes=1000-", None]),
        (FILES[SHARD], True, []),
        (FILES[SHARD] + b"x", True, [None]),
    ],
    ids=["resumed", "range-ignored", "damaged", "whole", "too-long"],
)
def test_an_earlier_partial_file(hub, env, cache, partial, honour_ranges, expected):
    leave_partial(cache, partial)
    hub.honour_ranges = honour_ranges
    start(env)
    assert ranges(hub) == expected
    assert snapshot(cache) == FILES


def test_a_busy_hub_is_tried_again(hub, env):
    statuses = [429, 503]
    hub.refuse = lambda call: statuses.pop() if statuses else None
    assert baton(*PLAN, env=env).returncode == 0
    assert statuses == []


def test_a_corrupt_download_is_named_and_not_kept(hub, env, cache):
    hub.tamper = lambda body: body[:-1] + bytes([body[-1] ^ 1])
    error = failure(*UP, "--model", MODEL, env=env)
    assert f"{SHARD}: the download does not match its checksum" in error
    assert not (cache / FOLDER / "blobs" / SHARD_BLOB).exists()


def test_a_small_file_is_verified_too(hub, env):
    hub.header_overrides = {"ETag": f'W/"{"0" * 40}"'}
    assert "config.json: the download does not match" in failure(*PLAN, env=env)


def test_an_unsupported_model_is_refused_before_its_weights(hub, env):
    hub.publish(FILES | {"config.json": b'{"model_type": "mamba"}'})
    assert "mamba" in failure(*UP, "--model", MODEL, env=env)
    assert not any("safetensors" in call.file for call in hub.calls)


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, env, cache, source):
    hub.token = "hf_example"
    assert "HF_TOKEN" in failure(*PLAN, env=env)
    if source == "variable":
        env["HF_TOKEN"] = hub.token
    else:
        cache.parent.mkdir()
        (cache.parent / "token").write_text(hub.token + "\r\n")
    assert hub.token not in start(env)
    assert {call.authorization for call in hub.calls if call.server == "storage"} == {None}


@pytest.mark.parametrize("where", ["index", "absolute", "ETag", "X-Repo-Commit", "revision"])
def test_names_cannot_leave_the_cache(hub, env, tmp_path, where):
    name = str(tmp_path / "escaped") if where == "absolute" else "../../../../escaped"
    flags = ["--revision", name] if where == "revision" else []
    if where in ("index", "absolute"):
        hub.publish(FILES | {INDEX: json.dumps({"weight_map": {"x": name}}).encode(), name: b"x"})
    elif where != "revision":
        hub.header_overrides = {where: name}
    assert name in failure(*UP, "--model", MODEL, *flags, env=env)
    assert not list(tmp_path.rglob("escaped*"))


def test_it_waits_for_another_downloader(hub, env, tmp_path):
    cache = tmp_path / "elsewhere"
    lock = cache / ".locks" / FOLDER / f"{etag_of('config.json', FILES['config.json'])}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = subprocess.Popen(
            [BATON, *PLAN], env=environment(env | {"HF_HUB_CACHE": cache}), stderr=subprocess.PIPE
        )
        assert b"waiting for another download" in process.stderr.readline()
        assert hub.downloads() == []
    process.communicate(timeout=60)
    assert process.returncode == 0
    assert "config.json" in snapshot(cache)


def test_progress_is_a_bar_only_on_a_terminal(env, tmp_path):
    assert "\r" not in baton(*PLAN, env=env).stderr
    screen, terminal = pty.openpty()
    fresh = environment(env | {"HF_HOME": tmp_path / "fresh"})
    subprocess.run([BATON, *PLAN], env=fresh, stderr=terminal, timeout=60, check=True)
    output = b""
    while output.count(b"\n") < 2:
        output += os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"\r[====================] 100%" in output
