"""A command at a git revision: which files it sees, and which records count for it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import made_up
from made_up import save
from repositories import commit, contents
from scripts import bare_python, timed
from timetrial.common.errors import InputError
from timetrial.common.git import git, has_changes
from timetrial.launch.protection import methods
from timetrial.launch.recording import CrashError
from timetrial.records.matching import all_matching, moved_revisions

REPOSITORY = Path("project")
LOCAL = "-c", "protocol.file.allow=always"
ASK_GIT = "import subprocess; ask = lambda words: subprocess.getoutput('git ' + words)\n"


@pytest.fixture(params=["overlay", "landlock"])
def method(request, monkeypatch):
    """With an overlay a revision runs in the work tree's place, and otherwise in a mirror."""
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    monkeypatch.setattr(methods, "method_for", lambda _: request.param)
    return request.param


def seen(code, revision="old", script="show.py", folder=REPOSITORY, **keys):
    """The record of a run of an untracked script, and the value that the script has found."""
    save(folder / script, f"import json, os, sys\n{code}\nprint(json.dumps(found))")
    record = timed(f"python {script}", revision=revision, folder=folder.absolute(), **keys)
    return record, json.loads(Path("output.log").read_text())


@pytest.fixture
def history():
    old = commit({"lib.py": "AGE = 'old'", "src/deep.py": "AGE = 'old'"}, "old", REPOSITORY)
    files = {"lib.py": "AGE = 'new'", "src/deep.py": "AGE = 'new'", "added.py": ""}
    files["package/added.py"] = ""
    return old, commit(files, folder=REPOSITORY)


def test_a_revision_runs_its_own_code_on_the_untracked_data(history, method):
    for name in (
        "data/a b.txt",
        "src/notes.txt",
        "../beside.txt",
        *(f"many/{n}" for n in range(9)),
    ):
        save(REPOSITORY / name, "data")
    save(REPOSITORY / "out/model.pt", "precious")
    save(REPOSITORY / "package/__pycache__/added.pyc", "")
    code = """
import lib, subprocess
found = [lib.AGE, os.path.exists("added.py") or os.path.exists("package")]
found += [subprocess.getoutput("git rev-parse HEAD")]
found += [open(n).read() for n in ("data/a b.txt", "src/notes.txt", "../beside.txt", "many/8")]
open("out/model.pt", "w").write("overwritten"); open("out/new.pt", "w")"""
    seen("found = 0")
    before = contents(REPOSITORY)
    record, found = seen(code)
    assert found == ["old", False, history[0], *["data"] * 4]
    assert contents(REPOSITORY).keys() == before.keys()
    assert (REPOSITORY / "out/model.pt").read_text() == "precious"
    assert (record.git.commit, record.git.is_dirty) == (history[0], False)
    assert list(record.imports) == ["show.py"]  # the commit settles the others


@pytest.mark.parametrize("way", ["PYTHONPATH", "a .pth file", "setuptools' finder"])
def test_an_editable_install_is_imported_from_the_revision(history, way, method):
    source = (REPOSITORY / "src").absolute()
    recipe = {"python": bare_python("env")}
    (packages,) = Path("env").glob("lib/*/site-packages")
    code = "import deep; found = deep.AGE"
    if way == "PYTHONPATH":
        recipe["env"] = {"PYTHONPATH": str(source)}
    elif way == "a .pth file":
        save(packages / "project.pth", str(source))
    else:
        save(packages / "__editable___project_finder.py", f"MAPPING = {{'src': {str(source)!r}}}")
        save(packages / "project.pth", "import __editable___project_finder")
        code = f"sys.path.append(sys.modules['__editable___project_finder'].MAPPING['src'])\n{code}"
    assert seen(code, recipe=recipe)[1] == "old"


def test_code_that_is_named_by_its_absolute_path_is_the_revisions_or_an_error(history, method):
    code = f"sys.path.insert(0, {str(REPOSITORY.absolute())!r}); import lib; found = lib.AGE"
    if method == "overlay":
        assert seen(code)[1] == "old"
    else:
        with pytest.raises(CrashError, match=r"it used lib\.py from your work tree"):
            seen(code)


def test_with_real_writes_a_revision_changes_the_untracked_files_and_no_tracked_one(history):
    save(REPOSITORY / "out/model.pt", "old")
    code = "import lib; found = lib.AGE; open('out/model.pt', 'w'); open('lib.py', 'w')"
    assert seen(code, writes="real")[1] == "old"
    assert (REPOSITORY / "out/model.pt").read_text() == ""
    assert not has_changes(REPOSITORY)


def test_an_installed_copy_of_the_project_is_an_error(history):
    python = bare_python("env", mine="1")
    (about,) = Path("env").glob("lib/*/site-packages/mine-1.dist-info")
    save(about / "direct_url.json", {"url": REPOSITORY.resolve().as_uri(), "dir_info": {}})
    with pytest.raises(CrashError, match="it imported an installed copy of mine"):
        seen("import mine; found = 0", recipe={"python": python})


def test_the_work_tree_runs_with_its_changes(history, method):
    save(REPOSITORY / "lib.py", "AGE = 'edited'")
    (REPOSITORY / "added.py").unlink()
    record, found = seen("import lib; found = [lib.AGE, os.path.exists('added.py')]", ".")
    assert found == ["edited", False]
    assert (record.git.commit, record.git.is_dirty) == (history[1], True)
    assert sorted(record.imports) == ["lib.py", "show.py"]
    assert timed("python show.py", folder=REPOSITORY).git == record.git


@pytest.fixture
def submodule(history):
    library = Path("library").absolute()
    commit({"part.py": "AGE = 1"}, folder=library)
    git(REPOSITORY, *LOCAL, "submodule", "add", library, "src/library")
    commit({}, "first", REPOSITORY)


@pytest.mark.parametrize("hidden_by", ["--assume-unchanged", "--skip-worktree", "ignore = all"])
def test_an_edit_that_git_status_hides_is_run_and_recorded(submodule, hidden_by):
    file = "lib.py"
    if hidden_by.startswith("--"):
        git(REPOSITORY, "update-index", hidden_by, file)
    else:
        git(REPOSITORY, "config", "submodule.src/library.ignore", "all")
        file = "src/library/part.py"
    assert not has_changes(REPOSITORY)
    save(REPOSITORY / file, "edited")
    assert git(REPOSITORY, "status", "--porcelain") == ""
    record, found = seen(f"found = open({file!r}).read()", ".")
    assert (found, record.git.is_dirty) == ("edited", True)


@pytest.mark.parametrize("change", [["mv", "src/library", "moved"], ["rm", "src/library"]])
def test_a_submodule_that_has_moved_or_gone_is_there_for_the_revision(submodule, method, change):
    git(REPOSITORY, *change)
    commit({}, folder=REPOSITORY)
    code = "found = [open('src/library/part.py').read(), os.path.exists('moved')]"
    assert seen(code, "first")[1] == ["AGE = 1", False]


def test_a_submodule_that_was_never_fetched_is_an_error(submodule):
    git(Path(), "clone", REPOSITORY, "clone")
    with pytest.raises(InputError, match=r"submodule src/library: .*git submodule update --init"):
        seen("found = 0", "first", folder=Path("clone"))


def test_a_script_can_ask_git_for_its_tag_and_history_and_can_follow_an_annex(
    history, method, monkeypatch
):
    (REPOSITORY / "annexed").symlink_to(".git/annex/objects/key")
    git(REPOSITORY, "add", "annexed")
    commit({}, "v2", REPOSITORY)
    commit({}, folder=REPOSITORY)
    git(Path(), "clone", "--depth=2", REPOSITORY.absolute().as_uri(), "shallow")
    save("shallow/.git/annex/objects/key", "data")
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    code = (
        "found = [ask('describe --tags --dirty'), ask('log --format=%s'), open('annexed').read()]"
    )
    assert seen(ASK_GIT + code, "v2", folder=Path("shallow"))[1] == ["v2", "change", "data"]


def test_a_linked_work_tree_runs_a_revision(history, method):
    git(REPOSITORY, "worktree", "add", Path("linked").absolute())
    code = "import lib; found = [lib.AGE, ask('log --format=%H')]"
    assert seen(ASK_GIT + code, folder=Path("linked"))[1] == ["old", history[0]]


def test_git_lfs_gives_the_revisions_file_or_an_error_even_if_it_is_set_to_skip(history):
    if not shutil.which("git-lfs"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs git-lfs")
    subprocess.run(
        ["git", "lfs", "install", "--local", "--skip-smudge"], cwd=REPOSITORY, check=True
    )
    files = {".gitattributes": "*.bin filter=lfs -text", "weights.bin": "first"}
    commit(files, "first", REPOSITORY)
    commit({"weights.bin": "second"}, folder=REPOSITORY)
    code = "found = open('weights.bin').read()"
    assert [seen(code, revision)[1] for revision in ("first", ".")] == ["first", "second"]
    shutil.rmtree(REPOSITORY / ".git/lfs/objects")
    with pytest.raises(InputError, match=r"Git LFS has not fetched its weights\.bin"):
        seen(code, "first")


def test_a_subfolder_a_submodule_and_a_shallow_clone_work(submodule, method):
    commit({"part.py": "AGE = 2"}, folder=REPOSITORY / "src/library")
    code = "from library import part; found = part.AGE"
    assert seen(code, "first", folder=REPOSITORY / "src")[1] == 1
    assert seen(code, ".", folder=REPOSITORY / "src")[1] == 2

    git(
        Path(),
        *LOCAL,
        "clone",
        "--recurse-submodules",
        "--depth=1",
        REPOSITORY.absolute().as_uri(),
        "shallow",
    )
    assert seen("import lib; found = lib.AGE", "HEAD", folder=Path("shallow"))[1] == "new"
    with pytest.raises(InputError, match="This clone is shallow"):
        seen("", "HEAD~1", folder=Path("shallow"))


def test_a_branch_that_has_moved_is_measured_again(history):
    workload = {"command": f"{sys.executable} lib.py", "folder": REPOSITORY, "revision": "main"}
    study = made_up.study(workloads={"net": workload})
    old, new = (made_up.record(study, git={"commit": c, "is_dirty": False}) for c in history)
    assert all_matching(study, [old, new]) == [new]
    assert moved_revisions(study, [old]) == {"net": history[0]}
    git(REPOSITORY, "reset", "--hard", "old")
    assert all_matching(study, [old, new]) == [old]
    REPOSITORY.rename("elsewhere")  # as for the reader of an archive
    assert all_matching(study, [old, new]) == [new]
