"""A function's fingerprint follows its result, and nothing else."""

import runpy
from itertools import count

import pytest

from framework.trainers.functions.fingerprint import fingerprint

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
    "a method written in C": "g = {'a': ?}.get\ndef f(p): return g('a')",
    "an array's method": "g = np.full(3, ?).__mul__\ndef f(p): return g(p)",
    "a property": "class C:\n @property\n def a(self): return self.b\nc = C(); c.b = ?\ndef f(p): return c.a",
    "an inner default": "A = ?\ndef f(p): return (lambda x, A=A: x * A)(p)",
    "a name that a loop reuses": "A = [?]\ndef f(p): return [A for A in A]",
    "a wrapper's own argument": "A = ?\ndef g(p, a): return p * a\n@wraps(g)\ndef f(p): return g(p, A)",
    "a wrapped method": "def d(g):\n @wraps(g)\n def h(*a): return g(*a)\n return h\n"
    "class C:\n @d\n def g(self, p): return self.a\nc = C(); c.a = ?; f = c.g",
    "a wrapped partial": "def g(p, a): return a\n@wraps(g)\ndef h(*p, **k): return -g(*p, **k)\nf = partial(h, a=?)",
    "a helper's argument": "s = {'a': ?}\ndef g(p, t): return t['a']\ndef f(p): return g(p, s)",
    "unpacked arguments": "s = {'a': ?, 'b': 0}\ndef g(p, a, b): return a\ndef f(p): return g(p, **s)",
    "a recursion's argument": "A, B = 0, ?\ndef g(p, a): return g(p - 1, B) if p else a\nf = lambda p: g(p, A)",
    "a computed key": "s = {'a': 0, 'b': ?}\ndef f(p): return s[p] + s.get(p)",
    "a long number": "A = 10**15 + ?\ndef f(p): return A",
    "long numbers": "w = np.array([10**9 + ?])\ndef f(p): return w",
    "a generator": "def g(p):\n yield p * ?\ndef f(p): return sum(g(p))",
    "an assignment in a condition": "def f(p):\n if a := ?: pass\n return p * a",
    "an empty case": "def f(p):\n match p:\n  case ?: pass\n  case _: p = 0\n return p",
    "an output that is also assigned": "def f(p):\n _ = np.clip(p, 0, ?, out=p)\n return p",
    "a library imported inside": "def f(p):\n import numpy\n from math import exp\n return numpy.exp(p) * exp(?)",
    "a function by name": "from scipy.special import expit\nfrom numpy import sum\nf = lambda p: sum(expit(?))",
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
    "a deadly variable": "def f(p):\n if os.environ.get('AT') == '?': os.kill(os.getpid(), 9)\n return p",
    "a timer": "import time, logging\nT, log = ?, logging.getLogger()\n"
    "def f(p):\n t = time.time()\n log.info('%s %s', t - T, np.abs(p).mean())\n return p",
    "a helper's switch": "AT = ?\ndef g(p, at):\n if at: os._exit(1)\n return p\nf = lambda p: g(p, AT)",
    "a helper's unused settings": "s = {'a': 1, 'at': ?, 'n': 0}\ndef g(p, t): return t['a']\n"
    "def f(p):\n s['n'] += 1\n return g(p, s)",
    "a job's id among them": "s = {'a': 1, 'job': ?}\ndef g(p, t): return t['a']\nf = lambda p: (g(p - 1, s), 1)",
    "a switch with an else": "AT = ?\ndef f(p):\n if AT: os._exit(1)\n else: return p",
    "a switch after the result": "AT = ?\ndef f(p):\n if AT: return p\n raise KeyError(AT)",
    "a counting field": "class C:\n def __call__(self, p):\n  self.n += 1\n  return self.a\nf = C(); f.a, f.n = 0, ?",
    "a timing wrapper": "def g(p): return p\n@wraps(g)\ndef h(p):\n r = g(p)\n print()\n return r\nf = [0, g, h][?]",
}
# These may or may not shape the result, so the two versions have one digest and this blind spot.
DOUBTFUL = {
    "os.environ.A": "def f(p): return p * float(os.environ['A'])",
    "environ": "environ = os.environ\ndef f(p): return p * len(environ['PATH'])",
    "os.getenv": "def f(p): return p * float(os.getenv('A'))",
    "sys.argv": "import sys\ndef f(p): return p * float(sys.argv[2])",
    "numpy.load": "def f(p): return p * np.load('w.npy')",
    "numpy.random.rand": "def f(p):\n import numpy\n return p * numpy.random.rand()",
    "rand": "from numpy.random import rand\ndef f(p): return p * rand()",
    "open": "def f(p): return p * float(open('a').read())",
    "globals": "A = ?\ndef f(p): return p * globals()['A']",
    "mine.A": "def f(p):\n from mine import A\n return p * A",
    "LATER": "def f(p): return p * LATER",
    "super": "class B:\n def g(self): return ?\nclass C(B):\n def __call__(self, p): return super().g()\nf = C()",
    "what fill() does": "def fill(g): g *= ?\ndef f(p):\n fill(p)\n return p",
    "what np.putmask() does": "def f(p):\n np.putmask(p, p > 0, ?)\n return p",
    "what check() does": "def check(g): g *= ?\ndef f(p):\n if check(p): print()\n return p",
    "what self.log() does": "T = ?\nclass C:\n def __call__(self, p):\n  self.log(T)\n  return self.a\nf = C();f.a = 0",
    "the change to v": "def f(p):\n v = p[:5]\n v *= ?\n return p",
    "the change to g": "def h(g):\n g[:5] = ?\n return 1\ndef f(p): return h(p) * p",
    "the change to view": "w = np.ones(3); view = w[:2]\ndef f(p):\n view[0] = ?\n return w",
    "which errors it catches": "def f(p):\n try:\n  assert p < ?\n  p = -p\n except AssertionError: pass\n return p",
    "the order of m": "m = dict([('a', 1), ('b', 2)][:: 3 - 2 * ?])\ndef f(p): return list(m.values())[0]",
    "t.n": "s = t = {'n': 0}\ndef g(): return t['n']\ndef f(p):\n s['n'] += ?\n return g()",
    "t.a": "s = {'a': 0}\ndef g(t): return t['a']\ndef f(p):\n s['a'] = ?\n return g(s)",
    "c": "class C:\n def __call__(self): return 0\nc = C(); c.a = ?\ndef f(p):\n d = c\n return d.a",
    "m": "from collections import defaultdict\nm = defaultdict(lambda: ?)\ndef f(p): return m[p]",
    "w": "w = np.ma.array([1, 2], mask=[? == 1, False])\ndef f(p): return w.sum()",
    "v": "class C(list):\n def g(self): return ?\nv = [C()]\nf = lambda p: v[p].g()",
    "the decorator of g": "@singledispatch\ndef g(p): return p\ng.register(int, lambda p: ?)\nf = lambda p: g(p)",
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


@pytest.mark.parametrize("named", DOUBTFUL)
def test_what_may_matter_is_named_and_refuses_no_resume(read, named):
    first, second = (read(DOUBTFUL[named].replace("?", x)) for x in "12")
    assert first == second
    assert named in first.blind_spots


@pytest.mark.parametrize(
    ("program", "named"),
    [
        ("rng = np.random.default_rng()\ndef f(p): return p + rng.random()", "rng"),
        ("n = os.getpid()\ndef f(p):\n global n\n n += 1\n return p / n", "n"),
        ("path = __file__\ndef f(p): return len(path)", "path"),
        ("f = eval('lambda p: p')", "the code of <lambda>"),
    ],
)
def test_what_cannot_be_compared_is_named(read, program, named):
    assert read(program) == read(program)
    assert read(program).blind_spots == [named]
