"""Held-out evaluation. It reads only correctness, and calls none of the method's stages."""

import functools

import numpy as np
import pandas as pd

from workbench.models.sampling import Request
from workbench.training.context import EVALUATION, Context


def evaluate(context: Context) -> pd.DataFrame:
    """One row per sample. A response that does not finish is wrong."""
    settings, text = context.settings, context.policy.text
    problems = getattr(context.task, settings.eval_split)[: settings.eval_problems]
    attempts = [(problem, index) for problem in problems for index in range(settings.eval_samples)]
    prompts = [context.prompt_ids(problem) for problem, _ in attempts]
    rng = np.random.default_rng([settings.seed, EVALUATION, context.step])
    draws = rng.random((len(prompts), settings.eval_token_limit), np.float32)
    request = Request(prompts, draws, sorted(text.stop_ids), settings.eval_temperature, settings.eval_top_p)
    samples = context.policy.sample(request)
    rows, check = [], functools.cache(context.task.check)
    for (problem, index), one in zip(attempts, samples, strict=True):
        response = text.response(one.ids)
        rows.append(
            {
                "step": context.step,
                "problem_id": problem.id,
                "category": problem.category,
                "prompt": problem.prompt,
                "sample": index,
                "response": response,
                "correct": one.finished and check(problem, response),
                "truncated": not one.finished,
                "length": len(one.ids),
                "entropy": sum(one.entropy) / len(one.ids),
            }
        )
    return pd.DataFrame(rows)
