"""A few real steps on the micro model, in which each method's mechanism acts."""

import pytest


def by_episode(run):
    """Trained episodes, with their credit and their first token's push."""
    tokens = run.tokens.groupby(["step", "episode"]).agg(credit=("credit", "first"), push=("push", "first"))
    episodes = run.episodes.join(tokens, on=["step", "episode"]).query("trained")
    return episodes.assign(solved=episodes.groupby("group").correct.transform("mean"))


def test_grpo_standardises_each_group_and_its_kl_term_holds_the_model_back(train):
    run = train(steps=8)
    mixed = by_episode(run).query("0 < solved < 1").groupby("group").credit
    assert mixed.std().to_numpy() == pytest.approx(1, abs=1e-4)
    assert mixed.mean().to_numpy() == pytest.approx(0, abs=1e-6)
    assert run.metrics.clipped_low_share.sum() > 0 and run.metrics.clipped_high_share.sum() > 0
    held, free = (train(steps=16, learning_rate=3e-4, kl_weight=weight, kl_log_share=1) for weight in (5, 0))
    assert held.metrics.kl[8:].median() < 0.6 * free.metrics.kl[8:].median()


def test_dr_grpo_pushes_every_token_by_its_centred_reward_whatever_the_length(train):
    episodes = by_episode(train("dr_grpo", temperature=1.5, learning_rate=0))
    assert episodes.query("credit != 0").length.nunique() > 1
    assert list(episodes.push * 160) == pytest.approx(list(episodes.reward - episodes.solved), abs=1e-4)


def test_dapo_fills_its_batch_with_mixed_groups_and_penalises_length(train):
    run = train("dapo", steps=3, max_new_tokens=7)
    assert by_episode(run).solved.between(0, 1, inclusive="neither").all()
    assert (run.metrics.trained_episodes == 32).all() and run.metrics.sampling_rounds.max() > 1
    assert run.tokens.credit.isna().sum() == run.episodes.query("not trained").length.sum() > 0
    assert run.episodes.query("correct and length == 6").reward.to_numpy() == pytest.approx(1 - 0.4 / 1.4)
    first_round = run.episodes.query("step == 1 and group < 8")
    assert run.metrics.accuracy[0] == first_round.correct.mean()


def test_dapo_warns_when_no_group_is_informative(train):
    with pytest.warns(UserWarning, match="trained on nothing"):
        metrics = train("dapo", max_new_tokens=2, max_rounds=3).metrics
    assert list(metrics.sampling_rounds) == [3, 3] and list(metrics.trained_episodes) == [0, 0]


def test_rloo_leaves_one_out_and_charges_drift_even_in_tied_groups(train):
    episodes = by_episode(train("rloo", steps=3))
    first = episodes.query("step == 1")
    assert list(first.credit) == pytest.approx(list((first.reward - first.solved) * 4 / 3), abs=1e-5)
    assert episodes.query("step == 3 and solved in (0, 1)").credit.abs().max() > 1e-3


def test_reinforce_learns_from_groups_of_one_with_credit_whitened_over_the_batch(train):
    run = train("reinforce", samples_per_prompt=1, prompts_per_step=32, gamma=0.9)
    credit = run.tokens.groupby("step").credit
    assert list(credit.mean()) == pytest.approx([0, 0], abs=1e-5) and list(credit.std()) == pytest.approx(
        [1, 1]
    )
    assert (
        run.tokens.groupby(["step", "episode"]).credit.nunique().max() > 1
        and (run.metrics.grad_norm > 0).all()
    )


def test_gspo_clips_responses_whole_and_grpo_token_by_token(train):
    def clipped_shares(method):
        tokens = train(method, steps=4).tokens
        return set((tokens.clipped_low + tokens.clipped_high).groupby([tokens.step, tokens.episode]).mean())

    assert clipped_shares("gspo") == {0, 1}
    assert clipped_shares("grpo") - {0, 1}


@pytest.mark.parametrize(
    ("method", "right", "wrong"), [("psr", 1, 0), ("nsr", 0, -1), ("w_reinforce", 0.1, -1)]
)
def test_fixed_credit_trains_tied_groups_too(train, method, right, wrong):
    episodes = by_episode(train(method, steps=3))
    assert list(episodes.credit) == pytest.approx(
        [right if correct else wrong for correct in episodes.correct]
    )
    assert episodes.query("solved in (0, 1)").push.abs().max() > 0


def test_psr_sharpens_the_model_and_nsr_does_not(train):
    options = {"steps": 12, "prompts_per_step": 24, "learning_rate": 2e-3}
    psr, nsr = (train(method, **options).metrics.entropy[8:].mean() for method in ("psr", "nsr"))
    assert psr < 0.8 * nsr


@pytest.mark.parametrize("method", ["forking_tokens", "dr_grpo+forking_tokens"])
def test_forking_tokens_pushes_only_the_fifth_with_the_highest_entropy(train, method):
    for _, tokens in train(method).tokens.dropna(subset="credit").groupby("step"):
        kept, dropped = tokens[tokens["mask"] == 1], tokens[tokens["mask"] == 0]
        assert len(kept) == -(-len(tokens) // 5) and kept.entropy.min() >= dropped.entropy.max()
        assert (dropped[["credit", "push"]] == 0).all(axis=None) and kept.push.any()
