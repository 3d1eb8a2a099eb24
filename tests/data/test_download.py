"""The built-in named datasets, downloaded from a loopback server with generated files."""

import hashlib
import json
import socket
import ssl
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from benchmarks.synthetic import generate_dataset, write_kgcn_files
from recbole_hcmkr.data import download
from recbole_hcmkr.data.corpus import TEST, Corpus
from recbole_hcmkr.data.download import SourceFile
from recbole_hcmkr.data.named_datasets import DatasetSpec, fetch_sources, install_dataset
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.options.values import PROPERTIES_DIRECTORY, dump_yaml, read_yaml
from tests.conftest import TINY
from tests.helpers import get_pairs, require_program, write_files

SERVED_DATASETS = ["ml-20m", "amazon-book", "yelp2018"]


class FaultInjectingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content = (self.server.directory / self.path[1:].partition("?")[0]).read_bytes()
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"truncated": content[:50], "corrupt": content[::-1]}.get(fault, content))

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def served_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    kgcn = write_kgcn_files(directory / "ml-20m", TINY, rating_count=3000, movie_count=120)
    with zipfile.ZipFile(kgcn / "ml-20m.zip", "w") as archive:
        for name in ("ratings.csv", "movies.csv"):
            archive.write(kgcn / name, f"ml-20m/{name}")
    (users, items), (heads, relations, tails) = generate_dataset(TINY)
    histories = {user: items[users == user] for user in np.unique(users)}
    slices = {"train.txt": slice(1, None), "test.txt": slice(1)}
    files = {
        name: "".join(
            f"{user} {' '.join(map(str, history[item_slice]))}\n" for user, history in histories.items()
        )
        for name, item_slice in slices.items()
    }
    files["kg.txt"] = "".join(
        f"{head} {relation} {tail - TINY.item_count}\n"
        for head, relation, tail in zip(heads, relations, tails, strict=True)
    )
    for name in ("amazon-book", "yelp2018"):
        write_files(directory / name, files)
    return directory


@pytest.fixture
def server(served_directory, tmp_path, monkeypatch):
    """A server for the built-in specs, of which only the URLs, digests and counts are replaced."""
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.directory, server.faults, server.requests = served_directory, [], []
        server.retry_after, server.delays = "0", []
        for spec_path in (PROPERTIES_DIRECTORY / f"dataset/{name}.yaml" for name in SERVED_DATASETS):
            spec = read_yaml(spec_path) | {"expected": {"interactions": TINY.interaction_count}}
            for source in spec["sources"]:
                source["mirrors"] = []
                file = server.directory / spec_path.stem / Path(source["url"]).name
                source["url"] = f"http://127.0.0.1:{server.server_port}/{spec_path.stem}/{file.name}"
                if source["digest"].startswith("md5"):
                    source["digest"] = "md5:" + hashlib.md5(file.read_bytes()).hexdigest()
                else:
                    source["digest"] = (
                        "git-blob:" + subprocess.check_output(["git", "hash-object", file], text=True).strip()
                    )
            write_files(tmp_path / "catalogue", {spec_path.name: dump_yaml(spec)})
        monkeypatch.setenv("HCMKR_CATALOGUE", str(tmp_path / "catalogue"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download.time, "sleep", server.delays.append)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", SERVED_DATASETS)
def test_train_downloads_and_converts_named_dataset(name, server, hcmkr):
    stderr = hcmkr(
        "train",
        "--model=HCMKR" if name == "ml-20m" else "--model=Pop",
        f"--dataset={name}",
        "--epochs=1",
        "--output=run",
    ).err
    assert "Credit:" in stderr and "Terms:" in stderr and "were published" not in stderr
    corpus = Corpus.load(Path("run"))
    assert (corpus.weights > 0).sum() == TINY.interaction_count and len(corpus.triples) == TINY.triple_count
    assert json.loads(Path("run/result.json").read_text())["dataset"] == name
    if name == "ml-20m":
        assert corpus.item_titles["1"] == "Film 1, The"
    else:
        assert get_pairs(corpus, TEST) == {
            tuple(line.split()) for line in (server.directory / name / "test.txt").read_text().splitlines()
        }
    assert "Credit:" not in hcmkr("train", f"--dataset={name}", "--model=Pop").err
    assert len(server.requests) == 3


@pytest.mark.parametrize("fault", ["truncated", "corrupt", 503])
def test_failure_is_retried_and_leaves_no_partial_file(fault, server):
    server.faults = [fault] * download.ATTEMPTS_PER_URL
    with pytest.raises(DataError, match=r"Could not download train\.txt"):
        install_dataset(Path("dataset/yelp2018"))
    assert [file.name for file in Path("dataset").rglob("*.*") if file.name != ".lock"] == []
    server.faults = [fault]
    install_dataset(Path("dataset/yelp2018"))
    assert Path("dataset/yelp2018/yelp2018.kg").exists()


def test_offline_error_lists_files_and_manual_downloads_are_used(server, hcmkr):
    server.shutdown()
    server.server_close()
    message = hcmkr("train", "--dataset=ml-20m", fails="dataset/downloads/ml-20m").err
    for name in ("ml-20m.zip", "kg.txt", "item_index2entity_id.txt"):
        assert name in message
        write_files(
            Path("dataset/downloads/ml-20m"), {name: (server.directory / "ml-20m" / name).read_bytes()}
        )
    hcmkr("train", "--dataset=ml-20m", "--model=Pop")


def test_manual_download_with_wrong_digest_is_rejected_but_not_deleted(server, hcmkr):
    write_files(Path("dataset/downloads/yelp2018"), {"kg.txt": "mine"})
    hcmkr("train", "--dataset=yelp2018", fails="does not have the expected digest")
    assert Path("dataset/downloads/yelp2018/kg.txt").read_text() == "mine"


def test_concurrent_installs_download_once(server):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(install_dataset, [Path("dataset/ml-20m")] * 2))
    assert len(server.requests) == 3


def test_archive_above_size_limit_is_not_extracted(server, monkeypatch, tmp_path):
    monkeypatch.setattr(download, "MAX_BYTES", 1000)
    with pytest.raises(DataError, match="extracts to more than the limit"):
        download.extract_members(server.directory / "ml-20m/ml-20m.zip", ["ml-20m/ratings.csv"], tmp_path)
    assert not Path("ratings.csv").exists()


def make_source(server, name="yelp2018/kg.txt", **fields):
    digest = "sha256:" + hashlib.sha256((server.directory / name).read_bytes()).hexdigest()
    return SourceFile(**{"url": f"http://127.0.0.1:{server.server_port}/{name}", "digest": digest} | fields)


def find_closed_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize(
    "file", sorted((PROPERTIES_DIRECTORY / "dataset").glob("*.yaml")), ids=lambda file: file.stem
)
def test_built_in_spec_is_valid_and_has_unique_file_names(file):
    sources = DatasetSpec(**read_yaml(file)).sources
    assert len({source.name for source in sources}) == len(sources)
    assert all(url.startswith("https://") for source in sources for url in (source.url, *source.mirrors))


def test_mirror_replaces_unreachable_host_and_wrong_content(server):
    source = make_source(server)
    unreachable_url, wrong_url = (
        f"http://127.0.0.1:{find_closed_port()}/kg.txt",
        source.url.replace("kg.txt", "test.txt"),
    )
    download.download_file(
        make_source(server, url=unreachable_url, mirrors=[wrong_url, source.url]), Path("kg.txt")
    )
    assert Path("kg.txt").read_bytes() == (server.directory / "yelp2018/kg.txt").read_bytes()
    with pytest.raises(DataError, match=r"unreachable.*digest does not match"):
        download.download_file(
            make_source(server, url=unreachable_url, mirrors=[wrong_url]), Path("none.txt")
        )


def test_url_may_have_a_query(server):
    source = make_source(server, url=make_source(server).url + "?download=true&from=a/b")
    fetch_sources([source], Path())
    assert Path("kg.txt").exists() and server.requests == ["/yelp2018/kg.txt?download=true&from=a/b"]


def test_retry_after_is_honoured_up_to_limit(server):
    server.faults, server.retry_after = [429], "7"
    download.download_file(make_source(server), Path("kg.txt"))
    assert server.delays == [7]
    server.faults, server.retry_after = [503], "3600"
    with pytest.raises(DataError, match="Retry-After of 3,600 seconds"):
        download.download_file(make_source(server), Path("later.txt"))
    assert server.delays == [7]


def test_download_above_size_limit_is_aborted(server, monkeypatch):
    monkeypatch.setattr(download, "MAX_BYTES", 1000)
    with pytest.raises(DataError, match="larger than the limit"):
        download.download_file(make_source(server), Path("kg.txt"), show_progress=False)
    assert not Path("kg.txt").exists()


def test_unreachable_proxy_is_reported(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_closed_port()}")
    with pytest.raises(DataError, match="the proxy is unreachable"):
        download.download_file(make_source(server), Path("kg.txt"))


@require_program("openssl")
def test_untrusted_certificate_is_reported_and_ca_bundle_fixes_it(server, monkeypatch):
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", "key", "-out", "cert"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as tls_server:
        tls_server.socket = context.wrap_socket(tls_server.socket, server_side=True)
        tls_server.directory, tls_server.faults, tls_server.requests, tls_server.retry_after = (
            server.directory,
            [],
            [],
            "0",
        )
        threading.Thread(target=tls_server.serve_forever, args=[0.01], daemon=True).start()
        source = make_source(server, url=f"https://127.0.0.1:{tls_server.server_port}/yelp2018/kg.txt")
        try:
            with pytest.raises(DataError, match=r"TLS certificate was rejected.*REQUESTS_CA_BUNDLE"):
                download.download_file(source, Path("kg.txt"))
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", "cert")
            download.download_file(source, Path("kg.txt"))
        finally:
            tls_server.shutdown()
    assert Path("kg.txt").exists()


def test_atomic_files_are_renamed_to_dataset_name(server, tmp_path):
    files = {"x.train.inter": "user_id\titem_id\na\tb\n", "x.test.inter": "user_id\titem_id\na\tc\n"}
    write_files(server.directory, files)
    sources = [make_source(server, name).model_dump() for name in files]
    spec = {"credit": "Us.", "terms": "None.", "layout": "atomic", "sources": sources}
    write_files(tmp_path / "catalogue", {"ours.yaml": dump_yaml(spec)})
    install_dataset(Path("dataset/ours"))
    assert Path("dataset/ours/ours.test.inter").read_text() == files["x.test.inter"]
