"""Settings that stand for far more than they spell out are refused, before they are expanded."""

import pytest

CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
runpy.run_module("framework", run_name="__main__", alter_sys=True)
"""


def nine_levels(first, line):
    return "\n  ".join(["vars:", first, *(line(level) for level in range(1, 10))])


FILES = {
    "aliases": (
        nine_levels("a0: &a0 [x]", lambda n: f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]"),
        "limit of 100,000 keys and values",
    ),
    "merges": (
        nine_levels("a0: &a0 {x: 1}", lambda n: f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}"),
        "limit of 100,000 keys and values",
    ),
    "long aliases": (f"vars: [&a {'x' * 10**4}{', *a' * 1000}]", "2 MiB"),
    "an alias to itself": ("vars: &a {b: *a}", "line 2: the alias *a lies inside"),
    "nesting": (f"vars: {'[' * 5000}{']' * 5000}", "32 levels"),
    "nested aliases": ("vars: [&a0 []" + "".join(f", &a{n + 1} [*a{n}]" for n in range(99)) + "]", "32 levels"),
    "interpolated text": (nine_levels("a0: x", lambda n: f"a{n}: {f'${{vars.a{n - 1}}}' * 9}"), "5,000 look-ups"),
    "interpolated lists": (
        nine_levels(f"a0: [{'x' * 10**4}]", lambda n: f"a{n}: {[f'${{vars.a{n - 1}}}'] * 9}"),
        "interpolations are past the limit",
    ),
    "nested interpolations": (f"vars: {'${' * 2000}a{'}' * 2000}", "32 levels"),
    "a file that includes itself": ("defaults: [big]", "include each other"),
    "size": ("#" * 2**21, "limit of 2 MiB"),
}


@pytest.mark.parametrize("case", FILES)
def test_a_file(command, cli, tmp_path, case):
    text, expected = FILES[case]
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/big.yaml").write_text(f"# @package _global_\n{text}\n")
    arguments = ["--config-dir", "mine", "+experiment=big"]
    if case == "aliases":
        assert expected in command.start_python("-c", CAPPED, *arguments).finish(2).err
    else:
        assert expected in cli(*arguments, code=2).err


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("data.seed=shuffle(range(10000000000))", "10,000 jobs"),
        ("data.seed=range(0,1,0)", "10,000 jobs"),
        (f"vars.a={'[' * 2000}{']' * 2000}", "32 levels"),
        (f"vars{'.a' * 2000}=1", "32 levels"),
    ],
    ids=["range", "endless range", "value", "key"],
)
def test_an_override(cli, argument, expected):
    assert expected in cli("-m", argument, code=2).err


def test_ordinary_aliases_work(cli, tmp_path):
    (tmp_path / "config.yaml").write_text("vars: {a: &a {eta: 0.25}}\ntrainer: {params: {<<: *a, max_depth: 2}}")
    assert "  params:\n    eta: 0.25\n    max_depth: 2\n" in cli("--config-dir", ".", "--cfg", "job").out
