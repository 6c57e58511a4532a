"""What tune tries, and what it believes."""

import itertools
import random

import pytest
from msgspec.structs import asdict

from gpubox.engine.tuning import Workload, with_option
from gpubox.onhost.measure import search
from gpubox.operations.bench import p95
from gpubox.recipes.llama_cpp.memory import FLASH, MICROBATCH, SPLIT
from gpubox.recipes.llama_cpp.settings import LlamaServe
from gpubox.recipes.llama_cpp.tuning import tuning
from gpubox.recipes.ninfer.engine import NinferEngine
from gpubox.recipes.ninfer.settings import NinferServe

CHOICES = [list(choice) for choice in itertools.product(range(3), range(3), range(2))]


def tune(speed_of, budget=99, noise=0.0, seed=0, cost_of_new=1):
    """The choices as they were tried, the winner and its gain. Each start and each round has its luck."""
    chance, trials = random.Random(seed), []

    def measure(number):
        speed = speed_of(CHOICES[number]) * chance.lognormvariate(0, noise)
        rates = [speed * chance.lognormvariate(0, noise) for _ in range(3)] if speed else []
        trials.append({"candidate": number, "rates": rates})
        return trials[-1]

    def allowed():
        new = {trial["candidate"] for trial in trials} - {search.PRESENT}
        spent = len(trials) + (cost_of_new - 1) * len(new)
        return max(0, int((budget - spent) * len(trials) / spent))

    search.search(CHOICES, measure, allowed)
    best, gain = search.outcome(trials)
    return [CHOICES[trial["candidate"]] for trial in trials], CHOICES[best], gain


def hilly(choice):
    return 100 * (1, 1.5, 1.2)[choice[0]] * (1, 0, 1.1)[choice[1]] * (1, 0.6)[choice[2]]


def test_one_knob_at_a_time_and_then_turns():
    tried, best, gain = tune(hilly)
    assert tried[:6] == [[0, 0, 0], [1, 0, 0], [2, 0, 0], [1, 1, 0], [1, 2, 0], [1, 2, 1]]
    assert tried[6:] == [[0, 0, 0], best] * 2 and best == [1, 2, 0] and gain == pytest.approx(1.65)


@pytest.mark.parametrize("budget", range(3, 10))
def test_with_little_time_the_present_settings_still_get_a_second_trial(budget):
    tried, best, _ = tune(hilly, budget)
    assert len(tried) == budget and tried.count([0, 0, 0]) >= 2 and best[0] == 1


def test_no_time_is_kept_for_turns_until_there_is_a_winner():
    tried, best, _ = tune(lambda choice: (100, 80, 150)[choice[0]], budget=5)
    assert tried[:3] == [[0, 0, 0], [1, 0, 0], [2, 0, 0]] and best == [2, 0, 0]
    assert len(tune(lambda choice: 100, budget=5)[0]) == 4


def test_the_turns_get_no_more_than_their_half_when_new_settings_prove_slow_to_start():
    tried, _, _ = tune(hilly, budget=9.4, cost_of_new=1.8)
    assert tried[:4] == [[0, 0, 0], [1, 0, 0], [2, 0, 0], [1, 1, 0]] and tried[4:] == tried[:2]


def test_a_winner_is_compared_again_even_if_a_trial_of_the_usual_length_no_longer_fits():
    tried, best, _ = tune(lambda choice: 150 if choice[0] else 100, budget=3, cost_of_new=2)
    assert tried == [[0, 0, 0], [1, 0, 0], [0, 0, 0]] and best == [1, 0, 0]


@pytest.mark.parametrize("allowed, tried_all", [(1, False), (2, True)])
def test_the_search_says_if_it_left_a_candidate_out(allowed, tried_all):
    assert search.search(CHOICES, lambda number: {"candidate": number, "rates": [1]}, lambda: allowed) == tried_all


def test_no_gain_is_claimed_for_a_small_one_or_for_a_winner_that_then_fails():
    assert tune(lambda choice: 103 if choice[0] else 100)[1:] == ([0, 0, 0], 1)
    speeds = iter([100, 200, 50, 50, 50, 50, 100, 0, 100, 200])
    assert tune(lambda choice: next(speeds))[1:] == ([0, 0, 0], 1)
    assert tune(lambda choice: 100)[0].count([0, 0, 0]) == 1


@pytest.mark.parametrize("noise, most", [(0.02, 0.01), (0.1, 0.03), (0.3, 0.03)])
def test_noise_seldom_wins(noise, most):
    assert sum(tune(lambda choice: 100, noise=noise, seed=seed)[2] > 1 for seed in range(300)) <= most * 300


def test_a_real_gain_is_found_through_noise():
    assert sum(tune(hilly, noise=0.05, seed=seed)[1][0] == 1 for seed in range(100)) >= 95


def test_an_option_replaces_a_flag_in_any_spelling_and_keeps_the_others():
    serve = {"slots": 1, "extra_args": ["-ub", "64", "--temp", "0", "--flash_attn", "on"]}
    assert with_option(serve, {MICROBATCH: 8, FLASH: "off", "slots": 2}) == {
        "slots": 2,
        "extra_args": ["--temp", "0", "--ubatch-size", "8", "--flash-attn", "off"],
    }


def test_no_split_mode_is_tried_that_the_pinned_cuda_back_end_lacks():
    serve = asdict(LlamaServe(devices=[0, 1]))
    options = [option for knob in tuning(Workload(serve, 8, False, cores=8)).knobs for option in knob.options]
    assert [option[SPLIT] for option in options if SPLIT in option] == ["tensor"]


def varied(tuning):
    return {getattr(key, "setting", key) for knob in tuning.knobs for option in knob.options for key in option}


@pytest.mark.parametrize(
    "serve, clients, lossy, names",
    [
        ({}, 1, False, "microbatch batch flash"),
        ({}, 8, True, "slots microbatch batch flash cache_type"),
        ({"devices": [0, 1], "slots": 8}, 8, False, "split microbatch batch flash"),
        ({"devices": []}, 1, False, "threads microbatch batch flash"),
        ({"cache_type": "q4_0", "cpu_experts": 4}, 1, True, "threads microbatch batch"),
    ],
)
def test_what_llama_cpp_varies(serve, clients, lossy, names):
    serve = asdict(LlamaServe(**{"devices": [0], **serve}))
    assert varied(tuning(Workload(serve, clients, lossy, cores=8))) == set(names.split())


@pytest.mark.parametrize(
    "profile, lossy, profiles",
    [
        ("runbook", False, []),
        ("runbook", True, ["balanced", "fast", "two-slots", "max-context"]),
        ("fast", False, ["balanced", "two-slots", "max-context"]),
        ("vision", True, []),
        ("gsq-text", True, []),
    ],
)
def test_ninfers_profiles_keep_the_model_and_the_context_and_need_lossy(profile, lossy, profiles):
    serve = NinferServe(profile=profile)
    found = NinferEngine(None, serve, "", runs=None).tuning(Workload(asdict(serve), 1, lossy, 8))
    options = [option for knob in found.knobs for option in knob.options if "profile" in option]
    assert options == [{"profile": name, "max_context": serve.max_context} for name in profiles]
    assert "draft" in varied(found) and bool(found.hint) == (profile == "runbook" and not lossy)


def test_the_95th_percentile_is_at_the_bad_end():
    assert p95("first_token_seconds", range(1, 101)) == 95 and p95("decode_tokens_per_second", range(1, 101)) == 6
    assert p95("first_token_seconds", [3]) == 3
