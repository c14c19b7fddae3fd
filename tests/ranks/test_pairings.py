"""Hand-offs between tensor-parallel workers of one, two and four ranks."""

import json
from pathlib import Path

import pytest

from e2e.test_reference import read_cases
from harness import DEVICE
from harness.answers import ask, ask_at_once, measure, pages, random_prompt
from models.test_handing_off import accepted_with_one_draft
from ranks.models import with_drafter
from ranks.sites import Site, assert_pulled, match_transformers

SIZES = (1, 2, 4)
BODIES = [
    {"prompt": random_prompt(47), "max_tokens": 8},
    {"prompt": random_prompt(100), "max_tokens": 8, "temperature": 1.2, "seed": 7},
]


@pytest.fixture(scope="module", params=["grouped", "latent-sparse", "block-sparse"])
def site(request, tmp_path_factory):
    """The first and the last have two KV heads, which four ranks hold twice."""
    model, draft = with_drafter(request.param, tmp_path_factory.mktemp("models"))
    flags = ("--draft", draft, "--draft-budget", "fixed", "--draft-tokens", 1, "--chunk-tokens", 72)
    workers = {f"{role}-{n}": ("--tp", n) for role in ("prefill", "decode") for n in SIZES}
    with Site(model, flags, workers) as running:
        yield running


def gpu_error(site):
    """That of transformers' own bfloat16, for a model whose selections rounding can change."""
    errors = Path(site.model) / "errors.json"
    return json.loads(errors.read_text())["auto"] if DEVICE != "cpu" and errors.exists() else 0


@pytest.mark.parametrize(("prefill", "decode"), [(1, 2), (2, 1), (1, 4), (4, 1), (2, 4)])
def test_unlike_sizes_match_transformers(site, prefill, decode):
    salt = f"{prefill} to {decode}"
    with site.pair(prefill, decode) as router:
        lengths, traffic = match_transformers(router, salt, gpu_error(site))
        status = router.status()
        (worker,) = (w for w in status["workers"] if w["role"] == "decode")
        assert_pulled(traffic, sum(map(pages, lengths)) * worker["page_bytes"] * decode)
        assert worker["checksum_mismatches"] == 0
        (warning,) = status["warnings"]
        assert "within rounding" in warning
        assert f"tp {max(prefill, decode)}" in warning

        # Wrong pages of a drafter's would change no token, and only lose drafts.
        drafts = Path(site.model) / "drafts.jsonl"
        if drafts.exists() and DEVICE == "cpu":
            case = read_cases(drafts)[0]
            with measure(router) as traffic:
                answer = ask(router, case["prompt_ids"], max_tokens=64, cache_salt=salt)
            assert answer.token_ids == case["output"]
            assert traffic.decode["drafts_accepted"] == accepted_with_one_draft(case) >= 5


@pytest.mark.parametrize("ranks", [2, 4])
def test_equal_sizes_change_no_bit(site, ranks):
    with site.pair(None, ranks) as router:
        expected = [ask(router, **body, cache_salt="combined") for body in BODIES]
    with site.pair(ranks, ranks) as router, measure(router) as traffic:
        assert ask_at_once(router, BODIES) == expected
        assert router.status()["warnings"] == []
    assert_pulled(traffic, (pages(47) + pages(100)) * traffic.page_bytes * ranks)
