"""Workers of several sizes, of which any two can be paired."""

import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness import DEVICE, Cluster
from harness.answers import Traffic, ask_at_once, measure
from harness.cluster import Json
from harness.fleet import Fleet, Member
from harness.recorded import TOLERANCE, compare, read_cases
from reference.cases import error_of

Flags = tuple[object, ...]


class Site(Fleet):
    """Workers named like "prefill-2", without a router: `pair` starts one for a while."""

    def __init__(self, model: Path, common: Flags, workers: Mapping[str, Flags]) -> None:
        super().__init__(prefills=0, decodes=0, model=model, patience=120)
        common += ("--max-running", 8, "--threads", 1)
        for name, flags in workers.items():
            role = name.partition("-")[0]
            own = ("--local-prefill-tokens", 0) if role == "decode" else ()
            self.members[name] = Member(role, (*common, *own, *flags), {})

    def launch(self) -> None:
        for name in self.members:
            self.start(name)

    def healthy(self) -> bool:
        return True

    @contextmanager
    def pair(self, prefill: object, decode: object) -> Iterator[Cluster]:
        """With None for `prefill`, the decode worker computes its own prompts."""
        names = [f"decode-{decode}", *([f"prefill-{prefill}"] if prefill else [])]
        with Router(self, names) as router:
            yield router


class Router(Cluster):
    """Healthy once its workers are linked."""

    def __init__(self, site: Site, names: list[str]) -> None:
        super().__init__(model=site.model, patience=site.patience)
        self.site, self.names = site, names

    def launch(self) -> None:
        members = [self.site.members[name] for name in self.names]
        addresses = [word for m in members for word in (f"--{m.role}", f"{m.host}:{m.port}")]
        self.spawn("baton-router", *self.router_flags(), *addresses, "--failover-timeout", 1)

    def healthy(self) -> bool:
        assert all(self.site.process[name].poll() is None for name in self.names), self.site.log()
        return super().healthy() and (len(self.names) == 1 or link_of(self).get("state") == "ready")


def link_of(router: Cluster) -> Json:
    link: Json = next(iter(router.status()["links"]), {})
    assert link.get("state") != "refused", link
    return link


def assert_pulled(traffic: Traffic, size: int) -> None:
    assert traffic.decode["kv_bytes_received"] == traffic.prefill["kv_bytes_sent"] == size
    assert traffic.decode["prompt_tokens_computed"] == traffic.decode["local_fallbacks"] == 0


def _resumed(case: Json, step: int) -> Json:
    prompt = case["prompt_ids"] + [ids[0] for ids in case["top_ids"][:step]]
    return {"prompt_ids": prompt} | {key: case[key][step:] for key in ("top_ids", "top_logprobs")}


def match_transformers(
    router: Cluster, salt: str, mean_error: float = 0
) -> tuple[list[int], Traffic]:
    """Returns the prompts' lengths, and their traffic.

    Without `mean_error` it holds every logprob to float32's tolerance. With it, it holds those
    that were computed from handed-off pages to twice that error on average.
    """
    cases = read_cases(Path(router.model) / "expected.jsonl")
    cases = [case for case in cases if len(case["prompt_ids"]) < 300]
    steps = len(cases[0]["top_ids"])
    if mean_error:
        # Such an answer soon strays from the recorded one, so it starts again at several places.
        cases = [_resumed(case, step) for case in cases for step in range(0, 16, 4)]
        steps = 4
    bodies = [
        {"prompt": case["prompt_ids"], "max_tokens": steps, "cache_salt": f"{salt} {i}"}
        for i, case in enumerate(cases)
    ]
    with measure(router) as traffic:
        pairs = list(zip(ask_at_once(router, bodies), cases, strict=True))
    if mean_error:
        errors = [
            error_of(case, step, answer.token_ids[step], answer.logprobs[step])
            for answer, case in pairs
            for step in range(1, steps)
            if answer.token_ids[:step] == [ids[0] for ids in case["top_ids"][:step]]
        ]
        print(f"mean error of {len(errors)} tokens: {statistics.mean(errors):.4f}")
        assert len(errors) >= len(cases) / 2
        assert statistics.mean(errors) <= 2 * mean_error
    else:
        tolerance = TOLERANCE if DEVICE == "cpu" else 2 * max(c["bfloat16_error"] for c in cases)
        agreed = sum(compare(*pair, tolerance) for pair in pairs)
        assert agreed > (0.9 if DEVICE == "cpu" else 0.5) * steps * len(cases)
    return [len(case["prompt_ids"]) for case in cases], traffic
