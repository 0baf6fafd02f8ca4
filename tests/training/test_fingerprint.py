"""A function's fingerprint follows its result, and nothing else."""

import runpy
from itertools import count

import pytest

from framework.functions.fingerprint import fingerprint

# Each program defines `f`, and has a `?` where two versions of it differ.
SHAPING = {
    "a constant": "def f(p): return p * ?",
    "an operator": "def f(p): return p ? 2",
    "lambdas on one line": "f = [lambda p: p, lambda p: p + 1, lambda p: -p][?]",
    "a closure": "f = (lambda a: lambda p: a * p)(?)",
    "a default": "def f(p, a=?): return a * p",
    "a partial": "def g(p, a): return a * p\nf = partial(g, a=?)",
    "a partial's function": "f = partial([abs, np.exp, np.log][?])",
    "a global": "A = ?\ndef f(p): return [A * each for each in p]",
    "a branch": "A = ?\ndef f(p):\n if A == 1: p = -p\n return p",
    "a helper": "def g(p): return p + ?\ndef f(p): return g(p)",
    "an array": "w = np.arange(3) * ?\ndef f(p): return w[p]",
    "a setting": "s = {'a': ?}\ndef f(p): return s.get('a') * p",
    "a field": "class C:\n def __call__(self, p): return self.g(p)\n def g(self, p): return self.a\nf = C(); f.a = ?",
    "a change in place": "def f(p):\n g = p + 1\n g[g > 0] *= ?\n return g",
    "an output argument": "def f(p):\n np.clip(p, 0, ?, out=p)\n return p",
    "a decorator": "def g(p): return p\n@wraps(g)\ndef f(p): return g(p) * ?",
    "a cached function": "@cache\ndef f(p): return f(p - ?)",
}
HARMLESS = {
    "its place": "f = None" + "\n" * 3 + "x = ?; f = lambda p: p",
    "its notes": "def f(p: ?):\n '''?'''\n print(?)  # ?\n return p",
    "a kill switch": "def make(at):\n n = 0\n def f(p):\n  nonlocal n\n  n += 1\n  if n == at: os._exit(1)\n"
    "  return p\n return f\nf = make(?)",
    "a counter": "calls = [0] * ?\ndef f(p):\n calls.append(1)\n assert len(calls) < ?\n return p",
    "a switch beside a setting": "s = {'a': 1, 'at': ?}\ndef f(p):\n s['at'] -= 1\n if not s['at']: raise KeyError\n"
    " return s['a'] * p",
    "a partial's switch": "def g(p, at):\n if at: raise KeyError\n return p\nf = partial(g, at=?)",
    "a wrapper": "def g(p): return p\n@wraps(g)\ndef h(*a):\n print()\n return g(*a)\nf = [0, g, h][?]",
    "a global with a local's name": "i = q = ?\ndef f(p):\n q = [i for i in p]\n return q",
}


@pytest.fixture
def read(tmp_path):
    files = (tmp_path / f"program{number}.py" for number in count())

    def read(program):
        file = next(files)
        file.write_text(f"import os\nimport numpy as np\nfrom functools import *\n{program}\n")
        return fingerprint(runpy.run_path(str(file))["f"])

    return read


@pytest.mark.parametrize("name", [*SHAPING, *HARMLESS])
def test_two_versions(read, name):
    program, (one, other) = (SHAPING | HARMLESS)[name], "+-" if name == "an operator" else "12"
    first, moved, second = (
        read(lines + program.replace("?", x)) for lines, x in (("", one), ("\n\n", one), ("", other))
    )
    assert first == moved
    assert (first != second) == (name in SHAPING)
    assert first.blind_spots == []


@pytest.mark.parametrize(
    ("program", "named"),
    [
        ("rng = np.random.default_rng()\ndef f(p): return p + rng.random()", "rng"),
        ("n = os.getpid()\ndef f(p):\n global n\n n += 1\n return p / n", "n"),
        ("path = __file__\ndef f(p): return np.load(path)", "path"),
        ("f = eval('lambda p: p')", "the code of <lambda>"),
    ],
)
def test_what_cannot_be_compared_is_named(read, program, named):
    assert read(program) == read(program)
    assert read(program).blind_spots == [named]
