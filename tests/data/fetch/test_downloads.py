"""Downloads, against an HTTP server on loopback that misbehaves as real hosts do."""

import hashlib
import os
import pickle
import shutil
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import real_layouts
from examples import tiny
from made_up import RESNET, noise, source
from real_layouts import DOWNLOADS, packed
from running import in_every_python, snakemake, write_study
from timetrial.common.errors import InputError
from timetrial.data.fetch import transfer
from timetrial.data.fetch.archives import unpack
from timetrial.data.fetch.download import download_dataset
from timetrial.data.fetch.transfer import fetch
from timetrial.data.source import Source
from timetrial.data.store.images import IGNORED_PIXEL, Split
from timetrial.study.datasets import Mirror, named_datasets
from timetrial.study.settings import Dataset
from timetrial.study.workload import Workload

CONTENT = np.random.RandomState(0).bytes(500_000)
CUT_AFTER = 200_000


class Host(BaseHTTPRequestHandler):
    """The first part of the path says how to behave."""

    def do_GET(self):
        _, manner, name = self.path.split("/")
        self.server.requests.append((manner, self.headers["Range"]))
        content, start = self.server.files[name], 0
        if manner == "missing" or "python" in self.headers["User-Agent"].lower():
            return self.send_error(404)
        if manner == "busy" and len(self.server.requests) == 1:
            return self.send_error(503)
        if self.headers["Range"] and manner not in ("page", "no-ranges"):
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        body = {"page": b"<html>Log in</html>", "wrong": content[::-1]}.get(manner, content)[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", "text/html" if manner == "page" else "application/zip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[:CUT_AFTER] if manner == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(transfer, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as host, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening

        def mirror(manner, name="set.zip", content=CONTENT):
            host.files[name] = content
            port = deaf.getsockname()[1] if manner == "dead" else host.server_port
            url, sha256 = f"http://127.0.0.1:{port}/{manner}/{name}", hashlib.sha256(content)
            return Mirror(url=url, size=len(content), sha256=sha256.hexdigest())

        host.files, host.requests, host.mirror = {}, [], mirror
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield host
        host.shutdown()


def fetched(server, *manners, said=None):
    say = print if said is None else said.append
    return fetch([server.mirror(manner) for manner in manners], Path("archives"), say).read_bytes()


def served(server, name):
    """The catalog's entry, with stand-ins of the same file names on our server."""
    entry = named_datasets()[name]
    archives = [
        [server.mirror("good", real.name, packed(real.name, files))]
        for (real, *_), files in zip(entry.archives, DOWNLOADS[name], strict=True)
    ]
    return entry.model_copy(update={"archives": archives})


def test_a_cut_connection_is_resumed_and_progress_is_shown(server, monkeypatch, capsys):
    monkeypatch.setattr("timetrial.common.progress.IN_A_LOG", (0, 0))
    assert fetched(server, "cut", said=(said := [])) == CONTENT
    starts = [int(wanted[6:-1]) for _, wanted in server.requests[1:]]
    assert len(starts) == 2
    assert 0 < starts[0] <= CUT_AFTER < starts[1]
    assert said[0] == "Downloading set.zip: 0 MB"
    assert "39%" in capsys.readouterr().err


@pytest.mark.parametrize("first", ["dead", "missing", "page", "wrong"])
def test_a_bad_first_mirror_gives_way_to_the_next(server, first):
    assert fetched(server, first, "good") == CONTENT
    assert [path.name for path in Path("archives").iterdir()] == ["set.zip"]


def test_a_passing_server_error_is_tried_again(server):
    assert fetched(server, "busy") == CONTENT


@pytest.mark.parametrize(
    ("manner", "reason"),
    [
        ("dead", "no connection"),
        ("missing", "HTTP 404"),
        ("page", "a web page"),
        ("wrong", "checksum"),
    ],
)
def test_a_failed_download_says_why_and_leaves_no_archive(server, manner, reason):
    with pytest.raises(InputError, match=f"{reason}.* put set.zip into archives yourself"):
        fetched(server, manner)
    assert not Path("archives/set.zip").exists()


@pytest.mark.parametrize("manner", ["good", "no-ranges"])
def test_an_earlier_calls_part_survives_an_error_page(server, manner):
    Path("archives").mkdir()
    Path("archives/set.zip.partial").write_bytes(CONTENT[:1000])
    assert fetched(server, "page", manner) == CONTENT
    assert server.requests[-1] == (manner, "bytes=1000-")


def test_an_archive_that_the_user_put_there_is_checked_and_not_downloaded(server):
    Path("archives").mkdir()
    Path("archives/set.zip").write_bytes(CONTENT)
    assert (fetched(server, "good"), server.requests) == (CONTENT, [])
    Path("archives/set.zip").write_bytes(CONTENT[:-1])
    with pytest.raises(InputError, match="has the wrong checksum"):
        fetched(server, "good")
    assert Path("archives/set.zip").exists()


def test_too_little_disk_is_named_before_the_download(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
    with pytest.raises(InputError, match="set 'data_dir' to a larger disk"):
        fetched(server, "good")
    assert server.requests == []


@pytest.mark.parametrize("name", ["set.zip", "set.tar.gz"])
def test_an_archive_cannot_write_outside_its_folder(name):
    for path in ("../outside", f"{Path.cwd()}/outside"):
        Path(name).write_bytes(packed(name, {path: b"x"}))
        with pytest.raises(InputError, match="would write outside its folder"):
            unpack(Path(name), Path("inside"))
    assert not Path("outside").exists()


def test_links_and_cut_off_archives_are_refused():
    with tarfile.open("link.tar", "w") as archive:
        link = tarfile.TarInfo("up")
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        archive.addfile(link)
    with pytest.raises(InputError, match="is a link or a device"):
        unpack(Path("link.tar"), Path("inside"))
    for name in ("cut.zip", "cut.tar", "cut.tgz"):
        Path(name).write_bytes(packed(name, {"file": CONTENT})[:CUT_AFTER])
        with pytest.raises(InputError, match="cannot be unpacked"):
            unpack(Path(name), Path("inside"))


def brought(annotation, *archives, name="mine"):
    folder = Path(f"brought-{len(list(Path().iterdir()))}")
    folder.mkdir()
    for number, files in enumerate(archives):
        (folder / f"{number}.zip").write_bytes(packed(".zip", files))
    path = folder if len(archives) > 1 else folder / "0.zip"
    found = Source(name, annotation, Dataset(path=path.absolute()), Path("data").absolute())
    found.require_fit("w")
    found.obtain(print)
    return found.prepare(), Split(found.store, "val")


def test_every_download_in_the_catalog_has_a_stand_in():
    assert set(DOWNLOADS) == {name for name, entry in named_datasets().items() if entry.archives}


@pytest.mark.parametrize(
    ("name", "annotation", "layout", "classes"),
    [
        ("cifar100", "labels", "cifar100", ["apple", "train"]),
        ("food101", "labels", "food101", ["pho", "ramen"]),
        ("imagenette", "labels", "class-folders", ["n01", "n02"]),
        ("voc2012", "boxes", "voc", ["cat"]),
        ("voc2012", "masks", "masks", ["0", "8"]),
        ("coco", "boxes", "coco", ["person", "toothbrush"]),
        ("ade20k", "masks", "masks", ["1", "150"]),
    ],
)
def test_a_download_and_the_users_own_copy_give_the_same_store(
    server, monkeypatch, name, annotation, layout, classes
):
    monkeypatch.setitem(named_datasets(), name, served(server, name))
    found = Source(name, annotation, Dataset(), Path("data").absolute())
    found.require_fit("w")
    found.obtain(print)
    manifest = found.prepare()
    assert (manifest.facts.layout, manifest.classes, manifest.skipped) == (layout, classes, [])
    assert [split.samples for split in manifest.facts.splits.values()] == [4, 2]
    assert brought(annotation, *DOWNLOADS[name], name=name)[0] == manifest


@pytest.mark.parametrize(
    ("name", "task", "scored"),
    [
        ("alpaca", "causal-lm", 1),
        ("banking77", "text-classification", 2),
        ("squad", "question-answering", 2),
        ("opus-de-en", "seq2seq", 2),
        ("librispeech", "speech-recognition", 2),
    ],
)
def test_examples_are_downloaded_by_name(server, monkeypatch, name, task, scored):
    monkeypatch.setitem(named_datasets(), name, served(server, name))
    found = Source.of(Workload(**tiny(task) | {"dataset": name}), Dataset(), Path("data"))
    found.require_fit("w")
    found.obtain(print)
    assert [split.samples for split in found.prepare().facts.splits.values()] == [2, scored]


def test_text_is_downloaded_once(server, monkeypatch):
    monkeypatch.setitem(named_datasets(), "wikitext103", served(server, "wikitext103"))
    for _ in range(2):
        download_dataset("wikitext103", Path("data"), print)
    assert Path("data/downloads/wikitext103/wikitext-103-raw/wiki.train.raw").exists()
    assert len(server.requests) == 1


def test_both_forms_of_cifar_give_the_right_pixels():
    binary, val = brought("labels", real_layouts.cifar_binary())
    assert np.array_equal(val.sample(1).image, noise(1, 32, 32))
    assert val.sample(1).label == 1
    assert brought("labels", real_layouts.cifar_python())[0].data_hash == binary.data_hash


def test_a_pickle_cannot_run_code():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("it-ran",)

    files = real_layouts.cifar_python() | {"cifar-100-python/meta": pickle.dumps(MakesAFolder())}
    with pytest.raises(InputError, match=r"is not CIFAR-100 \(it asks for \w+\.mkdir"):
        brought("labels", files)
    assert not Path("it-ran").exists()


def test_cityscapes_and_imagenet_are_brought_by_the_user():
    with pytest.raises(InputError, match=r"datasets\.cityscapes: it needs a login.*set 'path'"):
        Source("cityscapes", "masks", Dataset(), Path("data")).require_fit("w")
    manifest, val = brought("masks", *real_layouts.cityscapes(), name="cityscapes")
    assert (manifest.facts.classes, len(val), manifest.skipped) == (19, 2, [])
    assert val.sample(0).mask[0, :4].tolist() == [IGNORED_PIXEL, 0, IGNORED_PIXEL, 18]
    assert len(brought("labels", real_layouts.class_tree("ILSVRC"), name="imagenet")[1]) == 2


def test_a_file_that_is_no_archive_is_refused():
    Path("set.rar").touch()
    with pytest.raises(InputError, match="is not a folder, a zip, a tar, a"):
        source("set.rar", "labels").require_fit("w")


@pytest.mark.slow
def test_prepare_fetches_for_gpus_that_are_elsewhere_and_serves_every_study(server):
    entry = served(server, "food101").model_dump()
    catalog = in_every_python(
        "from timetrial.study.datasets import NamedDataset, named_datasets\n"
        f"named_datasets()['food101'] = NamedDataset(**{entry}); planted()"
    )
    study = {
        "workloads": {"w": RESNET | {"dataset": "food101"}},
        "targets": {"t": {"device": "cuda"}},
    }
    for name in ("first", "second"):
        file = write_study(study, f"{name}.yaml")
        output = snakemake("prepare", "--configfile", file, env=catalog).stdout
        assert ("Prepared food101" in output) == (name == "first")
    assert len(server.requests) == 1
    assert [path.name for path in Path("results").glob("*/*")] == ["datasets"]
