"""Rules 3 and 5 for sliding layers: the same bits, from no more pages than a window needs."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.support import StrictFleet, fresh_prompt
from harness import Cluster, wait_until
from harness.answers import ask, ask_at_once, measure, pages, random_prompt

# Around the windows of 24 and 40, and around page boundaries well beyond them.
LENGTHS = [1, 16, 24, 25, 40, 41, 64, 127, 128, 129, 500]


@pytest.fixture(scope="module")
def split(shape):
    flags = ("--local-prefill-tokens", 0, "--kv-pages", 1000, "--chunk-tokens", 37)
    with Cluster(*flags, model=shape.model) as running:
        yield running


@pytest.fixture
def tight(shape, relay):
    """Its pools hold one request of 600 tokens, though not every page that it fills."""
    flags = ("--kv-pages", 56, "--chunk-tokens", 16)
    fleet = StrictFleet(flags, flags, model=shape.model)
    relay.divert(fleet)
    with fleet:
        yield fleet


def test_one_window_moves_and_a_repeat_moves_only_its_last_page(shape, split, combined):
    bodies = [{"prompt": random_prompt(length), "max_tokens": 50} for length in LENGTHS]
    expected = [ask(combined, **body) for body in bodies]
    with measure(split) as traffic:
        assert ask_at_once(split, bodies) == expected
    traffic.assert_handed_off(sum(map(shape.pages_moved, LENGTHS)))

    with measure(split) as traffic:
        warm = ask_at_once(split, bodies)
    assert warm == expected
    assert [answer.cached_tokens for answer in warm] == [(n - 1) // 16 * 16 for n in LENGTHS]
    traffic.assert_handed_off((1 + shape.window_tables) * sum(n % 16 != 0 for n in LENGTHS))


def test_a_second_turn_hits_on_both_workers(shape, split, combined):
    first = fresh_prompt(300)
    second = first + ask(split, first, max_tokens=60).token_ids + fresh_prompt(10)
    with measure(split) as traffic:
        answer = ask(split, second)
    assert answer == ask(combined, second)
    assert answer.cached_tokens == 288
    traffic.assert_handed_off((1 + shape.window_tables) * (pages(370) - 359 // 16))


def test_retired_pages_serve_a_prompt_that_departs_early(split, combined):
    first = fresh_prompt(400)
    other = [*first[:150], 256, *first[151:]]
    ask(split, first)
    answer = ask(split, other)
    assert answer == ask(combined, other)
    assert answer.cached_tokens == 144


def test_a_last_chunk_streams_by_layer_group(shape, combined):
    prompt = fresh_prompt(1500)
    flags = ("--local-prefill-tokens", 0, "--kv-pages", 400, "--chunk-tokens", 2048)
    with Cluster(*flags, model=shape.model) as cluster, measure(cluster) as traffic:
        assert ask(cluster, prompt) == ask(combined, prompt)
        assert cluster.worker("decode")["checksum_mismatches"] == 0
    traffic.assert_handed_off(shape.pages_moved(1500))


def test_a_hand_off_pins_one_window_and_a_failed_one_is_computed_again(
    shape, tight, relay, combined
):
    prompt = fresh_prompt(590)
    assert pages(590) * (1 + shape.window_tables) > 56
    with ThreadPoolExecutor() as pool:
        with relay.data.stalled(at="pages"):
            answer = pool.submit(ask, tight, prompt, max_tokens=10)
            wait_until(lambda: tight.worker("prefill")["tokens_generated"], "the first token")
            assert [w["pages_pinned"] for w in tight.workers()] == 2 * [shape.pages_moved(590)]
            relay.data.flips_left = math.inf
        assert answer.result() == ask(combined, prompt, max_tokens=10)
    assert tight.fallbacks() == {"checksum": 1}
    tight.wait_clean()


def test_preempted_equals_not(shape, tight, relay, combined):
    # Neither can finish while the other holds its prompt.
    bodies = [{"prompt": fresh_prompt(200), "max_tokens": 400} for _ in range(2)]
    with ThreadPoolExecutor() as pool, measure(tight) as traffic:
        with relay.control.stalled():
            answers = pool.submit(ask_at_once, tight, bodies)
            reserved = 2 * shape.pages_moved(200)
            wait_until(lambda: tight.worker("decode")["pages_pinned"] == reserved, "both imports")
        assert answers.result() == ask_at_once(combined, bodies)
    assert traffic.decode["preemptions"] > 0
    traffic.assert_handed_off(reserved)
