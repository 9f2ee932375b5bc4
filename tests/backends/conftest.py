import importlib
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

FAKES = Path(__file__).parent / "fakes"


def installed_fake(name, monkeypatch):
    monkeypatch.syspath_prepend(FAKES / name)
    with mock.patch.dict(os.environ):
        os.environ["PYTHONPATH"] = os.pathsep.join(
            [str(FAKES / name), *filter(None, [os.getenv("PYTHONPATH")])]
        )
        yield importlib.import_module(name)
    for module in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[module]


@pytest.fixture
def vllm(monkeypatch):
    yield from installed_fake("vllm", monkeypatch)


@pytest.fixture
def unsloth(monkeypatch):
    yield from installed_fake("unsloth", monkeypatch)
