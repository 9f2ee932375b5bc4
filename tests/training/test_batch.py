import math

import pytest
import torch

import workbench as wb
from workbench.core.episode import Episode, Row, Turn


def test_group_statistics_follow_ids_and_leave_out_nan():
    batch = wb.Batch.of([1, 5, None, 3, 7], group=[9, 2, 9, 9, 4])
    assert batch.group_mean(batch.reward).tolist() == [2, 5, 2, 2, 7]
    assert batch.group_std(batch.reward).tolist() == pytest.approx([2**0.5, 0, 2**0.5, 2**0.5, 0])
    assert [rows.tolist() for rows in batch.groups()] == [[0, 2, 3], [1], [4]]


def test_joining_pads_and_marks_what_one_side_lacks():
    short, long = wb.Batch.of([1], length=[1], credit=[2]), wb.Batch.of([0], length=[3])
    short.log(score=[4.0])
    joined = (short + long)[[1, 0]]
    assert joined.sampled.tolist() == [[True] * 3, [True, False, False]]
    assert joined.credit[1].tolist() == [2, 0, 0] and joined.credit[0].isnan().all()
    assert math.isnan(joined.logged["score"][0]) and joined.logged["score"][1] == 4


def test_mistakes_with_a_batch_name_their_mend():
    batch = wb.Batch.of([1, 0], length=[2, 3])
    with pytest.raises(wb.WorkbenchError, match=r'needs=\["ref_logprob"\]'):
        _ = batch.ref_logprob
    with pytest.raises(wb.WorkbenchError, match=r"must be \[2\] \(per episode\) or \[2, 3\]"):
        batch.replace(credit=torch.ones(3))
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'credit'"):
        batch.replace(credits=torch.ones(2))


def test_turns_share_a_row_until_the_context_is_rewritten():
    turns = (Turn((1, 2), (3,)), Turn((1, 2, 3, 4), (5, 6)), Turn((1, 9), (7,)))
    episode = Episode(wb.Problem("id", "", ""), 0, turns, "", correct=False)
    assert episode.rows() == [
        Row((1, 2), (3, 4, 5, 6), (True, False, True, True)),
        Row((1, 9), (7,), (True,)),
    ]
    assert wb.Batch.from_episodes([episode], 8).turn.tolist() == [[0, 1, 1, 2]]
