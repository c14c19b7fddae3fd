"""`baton bench` against running Baton."""

import pytest
from scripted import report, run, write_trace

QUICK = ("--rate", 200, "--requests", 20, "--input-tokens", "20-40", "--output-tokens", "5-9")


@pytest.mark.parametrize("api", ["tokens", "text", "chat"])
def test_every_request_of_a_poisson_load_completes_at_its_length(cluster, api):
    result = report(cluster.url, *QUICK, "--api", api, "--output-tokens", 40)
    assert result["model"] == cluster.model
    (only,) = result["runs"]
    assert only["requests"]["completed"] == 20, only["errors"]
    for record in only["records"]:
        assert record["output_tokens"] == 40
        assert 0 < record["ttft_ms"] <= record["e2e_ms"]
        assert api != "tokens" or 20 <= record["prompt_tokens"] <= 40
    cluster.wait_clean()


def test_a_trace_finds_the_cache_hits_that_its_hash_ids_imply(cluster, tmp_path):
    trace = write_trace(
        tmp_path, (0, 600, 2, [0, 1]), (10, 1100, 2, [0, 2, 3]), (20, 1030, 2, [0, 2, 4])
    )
    flags = ["--trace", trace, "--speedup", "1,2", "--max-concurrency", 1]
    for each in report(cluster.url, *flags)["runs"]:
        assert [record["cached_tokens"] for record in each["records"]] == [0, 512, 1024]
        assert each["cached_share"] == pytest.approx(1536 / 2730)


def test_a_shared_prefix_is_cached(cluster):
    flags = ["--input-tokens", 64, "--prefix-tokens", 48, "--max-concurrency", 1, "--seed", 2]
    (only,) = report(cluster.url, *QUICK, *flags)["runs"]
    assert [record["cached_tokens"] for record in only["records"]] == [0] + [48] * 19


def test_a_refusal_is_shown_in_the_servers_words(cluster):
    result = run(cluster.url, *QUICK, "--input-tokens", 100_000, "--requests", 2)
    assert result.returncode == 1
    assert "http_400" in result.stdout and "context" in result.stdout
