import errno
import os
import stat

import pytest

from framework.runs import status

# The kernel refuses to let any file grow past the limit, which is as near to a full disk as a test gets without root.
LIMITED = """
import resource, runpy, sys
limit = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
sys.dont_write_bytecode = True
runpy.run_module("framework", run_name="__main__", alter_sys=True)
"""


@pytest.mark.parametrize("storage", ["runs", "s3"])
@pytest.mark.parametrize("limit", [6_000, 20_000])
def test_a_full_disk(request, scenario, command, cli, tmp_path, storage, limit):
    run = request.getfixturevalue(storage) / "a"
    settings = [*scenario.settings, f"storage.url={run.parent.url}", "run.name=a"]
    err = command.start_python("-c", LIMITED, limit, *settings).finish(3).err
    assert os.strerror(errno.EFBIG) in err
    assert "run the same command again" in err
    assert status.verify(run) == []
    scenario.check_rerun(cli, run, tmp_path)


@pytest.mark.parametrize(("folder", "code", "fix"), [("runs", 3, "Fix the folder"), (".framework", 2, "run.work_dir")])
def test_a_read_only_folder(scenario, command, cli, runs, tmp_path, folder, code, fix):
    path = tmp_path / folder
    path.mkdir(mode=stat.S_IRUSR | stat.S_IXUSR)
    if os.access(path, os.W_OK):  # modes do not bind root, but nobody can make a folder inside a file
        path.rmdir()
        path.touch()
    err = command(*scenario.settings, "run.name=a", code=code).err
    assert str(path) in err
    assert fix in err
    path.rmdir() if path.is_dir() else path.unlink()
    scenario.check_rerun(cli, runs / "a", tmp_path)
