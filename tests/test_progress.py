from workbench.core.progress import PROGRESS, RELAY, bar


def test_a_bar_inside_another_leaves_plain_lines_in_a_log(tmp_path, monkeypatch):
    monkeypatch.setenv(RELAY, str(tmp_path))
    with bar("Training", 1) as outer:
        with bar("Searching", 2) as inner:
            inner.update(2)
        outer.update()
    lines = [line.partition(" [")[0] for line in (tmp_path / PROGRESS).read_text().splitlines()]
    assert lines == ["Training: 0/1", "Searching: 0/2", "Searching: 2/2", "Training: 1/1"]
