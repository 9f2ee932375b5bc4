"""Data sets in the Hub's layout, on local files, and reasoning-gym."""

import datasets
import pandas as pd
import pytest

import workbench as wb
from workbench.core.errors import OfflineError
from workbench.tasks.data import hub
from workbench.tasks.loading import load_task

# Each set's splits, and a row with the columns that it has on the Hub.
LAYOUTS = {
    "gsm8k": ("train test", lambda q: {"question": q, "answer": "9*2=<<9*2=18>>18\n#### 18"}),
    "math": (
        "train test",
        lambda q: {"problem": q, "level": "Level 1", "solution": "$\\boxed{18}$", "type": "A"},
    ),
    "math500": (
        "test",
        lambda q: {"problem": q, "solution": "So.", "answer": "18", "level": 1, "unique_id": q},
    ),
    "aime24": (
        "train",
        lambda q: {"id": q, "problem": q, "solution": "So.", "answer": "018", "year": "2024"},
    ),
    "amc23": ("test", lambda q: {"id": q, "question": q, "answer": "18", "url": ""}),
    "dapo_math": (
        "train",
        lambda q: {
            "prompt": q,
            "solution": "18",
            "data_source": "math_dapo",
            "reward_model": {"ground_truth": "18"},
        },
    ),
}


@pytest.fixture(autouse=True)
def own_caches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")


def lay_out(root, name):
    repository, configuration, _ = hub.parts_of(hub.NAMED[name].address)
    (splits, row), configuration = LAYOUTS[name], configuration or "default"
    (folder := root / repository / "data").mkdir(parents=True)
    for split in splits.split():
        pd.DataFrame(row(f"{name} {split} {n}") for n in range(20)).to_parquet(
            folder / f"{split}-00000-of-00001.parquet"
        )
    files = "".join(f"  - {{split: {split}, path: data/{split}-*}}\n" for split in splits.split())
    (folder.parent / "README.md").write_text(
        f"---\nconfigs:\n- config_name: {configuration}\n  data_files:\n{files}---\n"
    )


@pytest.mark.parametrize("name", hub.NAMED)
def test_a_named_set_is_read_by_its_own_columns_and_splits(tmp_path, name):
    lay_out(tmp_path, name)
    task = load_task(name)
    sizes = {"gsm8k": [19, 1, 20], "math": [19, 1, 20], "dapo_math": [15, 1, 4]}.get(name, [0, 0, 20])
    assert [len(task.train), len(task.validation), len(task.test)] == sizes and not task.notes
    assert all(task.check(problem, "\\boxed{18}") for problem in task.train + task.test)
    assert all(" train " in problem.prompt for problem in task.train + task.validation)


def test_a_benchmark_is_evaluated_and_never_trained_on(tmp_path, train, micro):
    lay_out(tmp_path, "aime24")
    with pytest.raises(wb.WorkbenchError, match=r"aime24 has no train problems.*eval_task"):
        train(task="aime24", model=micro)
    assert wb.evaluate(micro, task="aime24", max_new_tokens=2).evaluations.problem_id.nunique() == 20


def test_a_set_is_downloaded_once_and_its_faulty_rows_are_counted(tmp_path, monkeypatch):
    rows = [{"question": f"q{n % 20}", "answer": "" if n == 3 else str(n)} for n in range(22)]
    monkeypatch.setattr(datasets, "load_dataset", lambda *_: {"train": datasets.Dataset.from_list(rows)})
    task = load_task("someone/sums")
    monkeypatch.setattr(datasets, "load_dataset", None)
    assert load_task("someone/sums::train").digest == task.digest
    assert "1 faulty row left out" in task.notes[0] and "split train, row 4" in task.notes[0]
    assert "2 with different answers left out" in task.notes[1]
    assert len(task.train + task.validation + task.test) == 17
    with pytest.raises(wb.WorkbenchError, match="Unknown split 'test'"):
        load_task("someone/sums::test")


@pytest.mark.parametrize("failing", [None, TimeoutError])
def test_an_unreachable_hub_is_one_line(monkeypatch, failing):
    def fail(*_, **__):
        raise failing

    if failing:
        monkeypatch.setattr("huggingface_hub.dataset_info", fail)
    with pytest.raises(
        OfflineError, match=r"^The data set openai/gsm8k is not cached[^\n]*local file as the task\.$"
    ):
        load_task("gsm8k")


def test_a_folder_and_a_dataset_dict_keep_their_splits(tmp_path, train, micro):
    tables = {
        split: [{"question": f"{split} {n}", "answer": "007"} for n in range(10)]
        for split in ("train", "test")
    }
    whole = datasets.DatasetDict({split: datasets.Dataset.from_list(rows) for split, rows in tables.items()})
    whole.save_to_disk(tmp_path / "saved"), (tmp_path / "csv").mkdir()
    for split, rows in tables.items():
        pd.DataFrame(rows).to_csv(tmp_path / f"csv/{split}.csv", index=False)
    run = train(task=whole, model=micro, steps=0, max_new_tokens=2)
    assert load_task("saved").digest == load_task("csv").digest == run.info["determinants"]["task"]
    assert set(run.evaluations.gold) == {"007"} and run.evaluations.prompt.str.startswith("test").all()


def test_reasoning_gym_shares_no_text_between_pools_and_pays_only_in_full():
    task = load_task("gym:chain_sum:size=300,min_terms=2,max_terms=2,max_digits=1")
    texts = [problem.prompt for problem in task.train + task.validation + task.test]
    assert 50 < len(texts) == len(set(texts)) < 300
    task = load_task("gym:leg_counting:size=30")
    problem = task.test[0]
    assert 0 < task.dataset.score_answer(f"1{problem.answer}", task.entries[problem.data["item"]]) < 1
    assert task.check(problem, f"<answer>{problem.answer}</answer>")
    assert not task.check(problem, f"<answer>1{problem.answer}</answer>")


def test_two_seeds_of_reasoning_gym_are_kept_apart():
    task = load_task("gym:leg_counting:size=60,seed=0", "gym:leg_counting:size=60,seed=30")
    assert len(task.test) == 60 and 25 < len(task.train + task.validation) <= 30


@pytest.mark.parametrize("name", ["countdown", "puzzle24", "spiral_matrix", "n_queens", "simple_integration"])
def test_a_scorer_that_would_evaluate_the_models_text_is_refused(name):
    with pytest.raises(wb.WorkbenchError, match="would evaluate the model's text"):
        load_task(f"gym:{name}")
