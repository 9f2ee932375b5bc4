import pytest

import workbench as wb
from tests.views.odd import answer, control_of, drawn, opening


@pytest.mark.slow
def test_accuracy_stands_beside_the_vote_and_the_ceiling_over_seeds(train):
    runs = [train("think_twice", task="sums", answer_rounds=4, seed=seed) for seed in (0, 1)]
    view = wb.views.scaling([*runs, train(task="sums")])
    assert control_of(view, "Category")[2].labels == ["all", "2 terms", "3 terms", "4 terms", "5 terms"]
    (lines,) = map(drawn, view.figures.values())
    vote, ceiling, rounds = lines.values()
    assert list(lines) == ["majority vote", "pass@k ceiling", "rounds"]
    last = [run.at("evaluations", 1) for run in runs]
    assert rounds["x"][-1] == pytest.approx(sum(one.spent_tokens.mean() for one in last) / 2, rel=1e-3)
    assert rounds["y"][-1] == pytest.approx(sum(one.correct.mean() for one in last) / 2, abs=1e-3)
    assert vote["x"][-1] >= 0.95 * rounds["x"][-1] and vote["y"][-1] < ceiling["y"][-1]


@pytest.mark.slow
def test_the_trees_of_evaluation_come_first_and_then_those_of_training(train):
    run = train("alphamath", task="sums")
    view = wb.views.tree([train(task="sums"), run])
    ((first, *_, last),) = opening(view)["searches"]
    assert (first, last) == (["trees", 2, "step beam, 1"], ["training_trees", 1, "training"])
    tree = answer(view, "trees", 0, *first)[0]
    given = "".join(text for text, chosen in zip(tree["text"], tree["chosen"], strict=True) if chosen)
    assert given == run.at("evaluations", 2).response[0] and tree["parent"][0] == -1


def test_runs_without_a_search_give_views_that_say_so(six_runs):
    assert "None of these" in repr(wb.views.scaling(six_runs)) and "none" in repr(wb.views.tree(six_runs))
