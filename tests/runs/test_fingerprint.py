import runpy
import sys

import pytest

from workbench.core.fingerprint import fingerprint
from workbench.methods.catalog import catalog


@pytest.fixture
def of(tmp_path, monkeypatch):
    """The fingerprint of `rule` in a user's file."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def of(source, helpers=""):
        (tmp_path / "their_helpers.py").write_text(helpers)
        (tmp_path / "theirs.py").write_text(source)
        monkeypatch.delitem(sys.modules, "their_helpers", raising=False)
        return fingerprint(runpy.run_path(str(tmp_path / "theirs.py"))["rule"])

    return of


@pytest.mark.parametrize(
    "source",
    [
        "def rule(b): return b * {}",
        "def helper(): return {}\ndef rule(b): return [helper() for _ in b]",
        "def deep(): return {}\ndef helper(): return deep() + helper()\ndef rule(b): return helper()",
        "SCALES = dict(a=[{}])\ndef rule(b): return SCALES",
        "def rule(b, *, scale={}): return scale",
        "def make(scale): return lambda b: scale\nrule = make({})",
        "import functools\nrule = functools.partial(max, {})",
        "import functools\n@functools.cache\ndef helper(): return {}\ndef rule(b): return helper()",
        "import torch\n@torch.no_grad()\ndef rule(b): return {}",
        "import torch\nW = torch.tensor([{}.0]).bfloat16()\ndef rule(b): return W",
        "import numpy\nW = numpy.zeros(5000); W[2500] = {}\ndef rule(b): return numpy.sum(W)",
        "import torch\nnet = torch.nn.Linear(1, 1, bias=False); net.weight.data.fill_({})\n"
        "def rule(b): return net(b)",
        "import re\nP = re.compile('a{}')\ndef rule(b): return P.match(b)",
        "lookup = dict(a={}).get\ndef rule(b): return lookup(b)",
        "class Base:\n  @property\n  def scale(self): return {}\nclass Rule(Base): pass\nrule = Rule()",
        "import dataclasses\n@dataclasses.dataclass\nclass Rule:\n  scale: int\nrule = Rule({})",
        "import types\nconfig = types.SimpleNamespace(scale={})\ndef rule(b): return config.scale",
        "import enum\nclass E(enum.Enum):\n  A = 0\n  def scale(self): return {}\nrule = E.A",
        "class F(float):\n  def scale(self): return {}\nrule = F(0)",
        "class D(dict): pass\nrule = D(); rule.scale = {}",
        "class S(set): pass\nrule = S([{}])",
        "import typing\nclass T(typing.NamedTuple):\n  scale: int\nrule = T({})",
        "def rule(b): return b.sum(dim{}=0)",
    ],
)
def test_whatever_a_function_depends_on_changes_its_fingerprint(of, source):
    assert of(source.format(1)) == of(source.format(1)) != of(source.format(2))
    assert not of(source.format(1)).doubt


@pytest.mark.parametrize(
    "source",
    [
        "import their_helpers\ndef rule(b): return their_helpers.scale()",
        "from their_helpers import scale\ndef rule(b): return scale()",
        "def rule(b):\n  from their_helpers import scale\n  return scale()",
    ],
)
def test_helpers_in_another_file_count(of, source):
    assert (
        of(source, "def scale(): return 1")
        == of(source, "def scale(): return 1")
        != of(source, "def scale(): return 2")
    )


def test_comments_lines_and_unrelated_values_do_not_count(of):
    assert of("def rule(b): return b") == of("other = 3\n\n# Why.\ndef rule(b):\n    'What.'\n    return b")


@pytest.mark.parametrize(
    "source",
    [
        "def rule(b): return open('scale.txt').read()",
        "import os\ndef rule(b): return os.environ['SCALE']",
        "import pandas\ndef rule(b): return pandas.read_csv('scale.csv')",
        "from os import getenv as setting\ndef rule(b): return setting('SCALE')",
        "numbers = (n for n in range(9))\ndef rule(b): return next(numbers)",
        "import configparser\ndef rule(b): return configparser.ConfigParser()",
        "def rule(b):\n  import shelve\n  return shelve",
        "from pathlib import Path\nFILE = Path('a')\ndef rule(b): return FILE.stat()",
        "import time\ndef rule(b): return time.time()",
        "import numpy\ndef rule(b): return numpy.loadtxt('a')",
        "from torch import load as read\ndef rule(b): return read('a')",
        "read = open\ndef rule(b): return read('a')",
        "import workbench as wb\ndef rule(b): return wb.load_problems('a.csv')",
        "import sqlite3\nclass Rule:\n  database = sqlite3.connect(':memory:')\nrule = Rule()",
        "def rule(b): return globals()['scale']",
    ],
)
def test_what_may_reach_outside_leaves_a_doubt_and_still_counts_by_its_code(of, source):
    assert of(source).doubt and of(source) == of(source)


def test_code_in_doubt_counts_by_the_variables_that_it_names(of, monkeypatch):
    source, found = "import os\ndef rule(b): return os.environ['SCALE']", set()
    for scale in ("1", "1", "2"):
        monkeypatch.setenv("SCALE", scale)
        found.add(of(source).digest)
    assert len(found) == 2


def test_no_built_in_method_leaves_a_doubt():
    methods = [entry.load() for entry in catalog().values()]
    assert [one.name for one in methods if fingerprint([part.stage for part in one.parts]).doubt] == []


def test_a_submodule_that_is_imported_as_the_function_runs_counts(of, tmp_path):
    def with_scale(scale):
        (tmp_path / "their_package").mkdir(exist_ok=True)
        (tmp_path / "their_package/__init__.py").touch()
        (tmp_path / "their_package/part.py").write_text(f"SCALE = {scale}")
        for name in ("their_package", "their_package.part"):
            sys.modules.pop(name, None)
        return of("def rule(b):\n  from their_package import part\n  return part.SCALE")

    assert with_scale(1) == with_scale(1) != with_scale(2)
