import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import workbench as wb
from tests.helpers import assert_same_run, edit_json, entropy_of, plain_log_probs, random_model, start
from workbench.models.backends.vllm import VllmSampler
from workbench.rollout.generate import Sampling
from workbench.runs.run import checkpoints

VLLM = {"sampler": "vllm", "lora_rank": 3, "learning_rate": 2e-2, "prompts_per_step": 4, "eval_problems": 2}
pytestmark = pytest.mark.usefixtures("vllm")


@pytest.mark.parametrize("sleep", [False, True])
def test_it_samples_the_current_policy_at_the_runs_temperature(train, vllm, sleep):
    run = train("nsr", **VLLM, steps=3, temperature=1.4, vllm_sleep=sleep)
    assert run.metrics.logprob_gap.max() < 1e-4 and run.metrics.kl.iloc[-1] > 0.01
    assert run.info["engine"]["sampler"] == "vllm" and "vllm" in run.info["environment"]["packages"]
    (engine,) = vllm.ENGINES
    assert len(set(engine.seeds)) == len(engine.seeds) > 50
    assert engine.shut_down and engine.naps == (6 if sleep else 0)


def test_the_turns_of_a_step_share_one_adapter_and_so_one_prefix_cache(train, vllm):
    few = {"prompts_per_step": 2, "samples_per_prompt": 2, "eval_problems": 1, "eval_samples": 1}
    run = train("nsr", **VLLM | few, task="grid", max_turns=3, vllm_sleep=True)
    (engine,) = vllm.ENGINES
    assert len(engine.adapters) == 4 and engine.naps == 5 and run.metrics.turns.min() > 2
    # A stale adapter would leave a gap of about the root of the KL.
    assert run.metrics.logprob_gap.max() < 1e-4 and run.metrics.kl.iloc[-1] ** 0.5 > 1e-3


def test_entropies_come_from_the_trainer_and_stops_and_limits_hold():
    context = start(**VLLM, max_new_tokens=6, temperature=2)
    episodes = context.collect().episodes
    for (turn,) in (episode.turns for episode in episodes):
        plain = plain_log_probs(context.models.policy.host.network.model, turn.context, turn.sampled, 2)
        assert turn.entropy == pytest.approx(entropy_of(plain).tolist(), abs=1e-4)
        assert turn.top_ids == tuple(plain.topk(4).indices.flatten().tolist())
    ended = {
        episode.turns[0].sampled[-1] in context.models.text.stop_ids
        for episode in episodes
        if not episode.truncated
    }
    assert ended == {True} and {len(episode) for episode in episodes if episode.truncated} == {6}
    context.models.text.stop_ids = frozenset()
    assert (
        len(context.rollouts.generate([(1,)], sampling=Sampling(1, 1, 20))[0].ids) == 20
    )  # Its own default is 16.


@pytest.mark.parametrize("fault", ["no adapter", "the first adapter"])
def test_a_stale_sampler_stops_the_run_with_an_explanation(train, tmp_path, monkeypatch, fault):
    honest, first = VllmSampler._adapter, []

    def stale(self):
        first[:] = first or [honest(self)]
        return None if fault == "no adapter" else first[0]

    monkeypatch.setattr(VllmSampler, "_adapter", stale)
    with pytest.raises(wb.WorkbenchError, match=r"At step 2 .* not running the current weights"):
        train("nsr", **VLLM, checkpoint_every=1)
    (run,) = map(wb.load_run, (tmp_path / "runs").glob("nsr-*"))
    assert run.status == "failed" and [path.name for path in checkpoints(run.path)] == ["000001"]
    assert wb.diagnose(run).symptoms[["symptom", "step"]].to_numpy().tolist() == [["stale_sampler", 2]]
    first.clear()
    tolerated = wb.diagnose(train("nsr", **VLLM, steps=3, max_logprob_gap=100, seed=1)).symptoms
    assert list(tolerated.query("symptom == 'stale_sampler'").step) == [2]


@pytest.mark.parametrize("cut", [{"top_p": 0.5}, {"top_k": 3}, {"min_p": 0.1, "top_k": 5, "top_p": 0.9}])
def test_the_trainer_has_its_log_probs_under_truncation_too(train, cut):
    run = train(**VLLM, **cut, temperature=2, importance_cap=2)
    assert run.metrics.logprob_gap.max() < 1e-4
    assert run.tokens.importance_weight.dropna().to_numpy() == pytest.approx(1, abs=1e-3)


def test_a_shipped_generation_config_changes_no_sample(train, model_copy):
    edit_json(model_copy / "generation_config.json", do_sample=True, top_k=1)
    assert list(train(**VLLM, model=model_copy).episodes.response) == list(train(**VLLM).episodes.response)


def test_a_starting_adapter_reaches_the_engine(train, micro, tmp_path):
    torch.manual_seed(0)
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=1)
    get_peft_model(AutoModelForCausalLM.from_pretrained(micro), config).save_pretrained(tmp_path / "adapter")
    assert train(**VLLM, model=tmp_path / "adapter").metrics.logprob_gap.max() < 1e-4


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(train):
    resumed = wb.resume(train(**VLLM, steps=1, eval_every=1), steps=2)
    assert_same_run(resumed, train(**VLLM, steps=2, eval_every=1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora_rank": 600}, "at most 512"),
        ({"temperature": 3}, "temperature from 0.01 to 2"),
        ({"load_in_4bit": True}, "Use backend unsloth"),
        ({"vllm_memory_share": 0.95}, "Out of memory while loading.* vllm_memory_share"),
    ],
)
def test_what_it_cannot_serve_is_refused_before_anything_is_stored(train, tmp_path, changes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        train(**VLLM | changes)
    assert not list((tmp_path / "runs").glob("grpo*"))


@pytest.mark.slow
def test_it_samples_a_lagging_copy_and_never_the_critic(train):
    metrics = train(
        "ppo",
        **VLLM | {"prompts_per_step": 8},
        steps=4,
        sampler_lag=2,
        rewards=[lambda response: sum(map(ord, response)) % 3],
    ).metrics
    assert metrics.logprob_gap.max() < 1e-4 and metrics.kl[:3].abs().max() < 1e-6 < metrics.kl[3]


@pytest.mark.parametrize("sleep", [False, True])
def test_it_samples_a_fully_fine_tuned_policys_current_weights(train, sleep):
    run = train("nsr", **VLLM | {"lora_rank": 0, "learning_rate": 2e-3}, steps=3, vllm_sleep=sleep)
    assert run.metrics.logprob_gap.max() < 1e-4 and run.metrics.kl.iloc[-1] > 0.01


def test_it_is_told_of_an_adapter_on_experts(model_copy, vllm):
    random_model("qwen3_moe", vocab_size=287).save_pretrained(model_copy)
    start(**VLLM, model=model_copy).rollouts.generate([(5, 6)], sampling=Sampling(1, 1, 2))
    assert (
        vllm.ENGINES[0].options.enable_mixed_moe_lora_format
        and not vllm.ENGINES[0].options.skip_tokenizer_init
    )


@pytest.mark.parametrize(
    ("changes", "longest"),
    [
        ({}, 2048 + 72),
        ({"task": "grid"}, 2048 + 72 + 15 * (1024 + 32)),
        ({"attempts": 2, "max_turns": 2}, 2048 + 72 + 1024 + 32),
        ({"task": "grid", "max_context_tokens": 3000}, 3000),
        ({"task": "grid", "max_turns": 100}, 32_768),
    ],
)
def test_its_context_has_room_for_every_turn(model_copy, changes, longest):
    edit_json(model_copy / "config.json", max_position_embeddings=32_768)
    policy = start(**VLLM, model=model_copy, max_new_tokens=72, **changes).models.policy
    assert policy.host.engine()["longest_sequence"] == longest
