"""Hub ids as MODEL, against a mock hub."""

import fcntl
import json
import os
import random
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from mock_hub import REPO, MockHub, Reply, etag_of

BINARY = Path(os.environ.get("BITPRESS") or Path(__file__).parents[2] / "build/bin/bitpress")
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


def tensor_name(layer):
    return f"model.layers.{layer}.mlp.up_proj.weight"


def safetensors(layer=0, seed=0):
    rng = random.Random(seed)
    data = struct.pack("<8192e", *(rng.uniform(-1, 1) for _ in range(8192)))
    entry = {"dtype": "F16", "shape": [64, 128], "data_offsets": [0, len(data)]}
    header = json.dumps({"__metadata__": {"format": "pt"}, tensor_name(layer): entry}).encode()
    return struct.pack("<Q", len(header)) + header + data


def index_of(shards):
    weight_map = {tensor_name(layer): shard for layer, shard in enumerate(shards)}
    return json.dumps({"metadata": {}, "weight_map": weight_map}).encode()


CONFIG = {"config.json": b'{"model_type": "llama", "architectures": ["LlamaForCausalLM"]}'}
MODEL = CONFIG | {WEIGHTS: safetensors()}
SHARDED = CONFIG | {INDEX: index_of(SHARDS), SHARDS[0]: safetensors(0), SHARDS[1]: safetensors(1)}
ETAG = etag_of(WEIGHTS, MODEL[WEIGHTS])


def cut_at(count):
    return lambda reply: replace(reply, cut_at=count)


def answer(status, headers=None):
    return lambda reply: Reply(status, headers or {})


class User:
    """Runs bitpress with a cache of its own."""

    def __init__(self, hub, folder):
        self.command = "verify"  # which downloads the weights
        self.folder = folder
        self.cache = folder / "home/hub"
        self.repo = self.cache / "models--org--name"
        foreign = ("HF_", "HUGGING", "TRANSFORMERS_")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
        self.env |= {"HF_HOME": str(folder / "home"), "HF_ENDPOINT": hub.url, "no_proxy": "*"}

    def run(self, model, env):
        command = [BINARY.resolve(), self.command, model, "--json"]
        return subprocess.run(
            command, env=self.env | env, cwd=self.folder, capture_output=True, text=True, timeout=60
        )

    def succeeds(self, model=REPO, **env):
        result = self.run(model, env)
        assert result.returncode == 0, result.stderr
        json.loads(result.stdout)
        return result.stderr

    def fails(self, model=REPO, **env):
        result = self.run(model, env)
        assert result.returncode == 1, result.stderr
        return result.stderr

    def snapshot(self, commit=None):
        root = self.repo / "snapshots" / (commit or (self.repo / "refs/main").read_text())
        files = (path for path in root.rglob("*") if path.is_file())
        return {str(path.relative_to(root)): path.read_bytes() for path in files}

    def leave_partial(self, content):
        (self.repo / "blobs").mkdir(parents=True)
        (self.repo / f"blobs/{ETAG}.incomplete").write_bytes(content)


@pytest.fixture
def hub():
    server = MockHub()
    server.publish(MODEL)
    yield server
    server.close()


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


def test_cache_has_the_standard_layout(hub, user):
    files = MODEL | {"notes/a b#?.txt": b"odd name", "empty.py": b""}
    commit = hub.publish(files)
    user.succeeds()
    assert (user.repo / "refs/main").read_text() == commit
    assert user.snapshot() == files
    for name, content in files.items():
        target = "../" * (2 + name.count("/")) + "blobs/" + etag_of(name, content)
        assert os.readlink(user.repo / "snapshots" / commit / name) == target
    assert all(f"/resolve/{commit}/" in request.path for request in hub.requests[1:])


def test_second_call_asks_only_for_the_listing(hub, user):
    hub.publish(SHARDED)
    user.succeeds()
    hub.requests.clear()
    user.succeeds()
    assert [request.name for request in hub.requests] == ["listing"]


def test_other_copies_of_the_weights_stay_on_the_hub(hub, user):
    others = ["pytorch_model.bin", "onnx/model.onnx", ".gitattributes", "consolidated.safetensors"]
    for wanted in (MODEL, SHARDED):
        hub.publish(wanted | dict.fromkeys(others, b"unwanted"))
        user.succeeds()
        assert user.snapshot() == wanted
    assert not {request.name for request in hub.requests} & set(others)


def test_leftover_index_gives_way_to_the_single_file(hub, user):
    hub.publish(MODEL | {INDEX: index_of(SHARDS)})
    user.succeeds()
    assert user.snapshot() == MODEL


@pytest.mark.parametrize("shard", ["absent.safetensors", "../x.safetensors", "pytorch_model.bin"])
def test_index_may_name_only_listed_safetensors(hub, user, shard):
    hub.publish(SHARDED | {INDEX: index_of([SHARDS[0], shard]), "pytorch_model.bin": b"x"})
    assert shard in user.fails()
    assert [request.name for request in hub.downloads()] == [INDEX]


def test_pickle_only_model_is_refused_before_any_download(hub, user):
    hub.publish(CONFIG | {"pytorch_model.bin": b"x"})
    message = user.fails()
    assert "pickle" in message and "save_pretrained" in message
    assert len(hub.requests) == 1
    assert not user.cache.exists()


def test_revisions_share_unchanged_files(hub, user):
    newer = CONFIG | {WEIGHTS: safetensors(seed=1)}
    commit = hub.publish(newer, ref="refs/pr/1")
    user.succeeds()
    user.succeeds(f"{REPO}@refs/pr/1")
    user.succeeds(f"{REPO}@{commit}")
    assert (user.repo / "refs/refs/pr/1").read_text() == commit
    assert not (user.repo / "refs" / commit).exists()
    assert (user.snapshot(), user.snapshot(commit)) == (MODEL, newer)
    assert len(hub.downloads("config.json")) == 1


def test_deleted_blob_is_fetched_again(user):
    user.succeeds()
    (user.repo / "blobs" / ETAG).unlink()
    user.succeeds()
    assert user.snapshot() == MODEL


def test_dropped_connections_resume_where_they_broke(hub, user):
    hub.faults["GET", WEIGHTS] = [cut_at(1000), cut_at(500)]
    user.succeeds()
    ranges = [request.range for request in hub.downloads(WEIGHTS)]
    assert ranges == [None, "bytes=1000-", "bytes=1500-"]
    assert user.snapshot() == MODEL


@pytest.mark.parametrize("ranges", [True, False])
def test_partial_file_of_an_earlier_run_is_resumed(hub, user, ranges):
    hub.ranges = ranges
    user.leave_partial(MODEL[WEIGHTS][:3000])
    user.succeeds()
    assert [request.range for request in hub.downloads(WEIGHTS)] == ["bytes=3000-"]
    assert user.snapshot() == MODEL
    assert not list(user.repo.rglob("*.incomplete"))


@pytest.mark.parametrize("size", [3000, len(MODEL[WEIGHTS]), 100_000])
def test_damaged_partial_file_is_replaced(user, size):
    user.leave_partial(bytes(size))
    user.succeeds()
    assert user.snapshot() == MODEL


def test_rate_limit_is_waited_out(hub, user):
    hub.faults["GET", "listing"] = [answer(429, {"Retry-After": "1"})]
    start = time.monotonic()
    user.succeeds()
    assert time.monotonic() - start >= 1


def test_server_errors_and_expired_addresses_are_retried(hub, user):
    hub.faults["HEAD", "config.json"] = [answer(503)]
    hub.faults["GET", "config.json"] = [answer(500)]
    hub.faults["GET", WEIGHTS] = [answer(403)]
    user.succeeds()
    assert user.snapshot() == MODEL


@pytest.mark.parametrize("name", MODEL)
def test_wrong_hash_is_an_error_and_nothing_of_the_file_is_kept(hub, user, name):
    hub.etags[name] = etag_of(name, b"other content")
    message = user.fails()
    assert name in message and "hash" in message
    assert not list((user.repo / "blobs").glob(hub.etags[name] + "*"))
    assert not (user.repo / "snapshots").exists()


def test_file_longer_than_announced_is_an_error(hub, user):
    hub.faults["GET", WEIGHTS] = [lambda reply: replace(reply, body=reply.body + b"more")]
    assert "longer" in user.fails()


def test_token_goes_only_to_the_endpoint(hub, user):
    user.succeeds(HF_TOKEN="secret")
    tokens = {(request.server, request.token) for request in hub.requests}
    assert tokens == {("hub", "Bearer secret"), ("store", None)}


def test_token_stays_off_when_a_redirect_leads_back(hub, user):
    hub.store_sends_back = True
    user.succeeds(HF_TOKEN="secret")
    assert [request.token for request in hub.requests if "/back/" in request.path] == [None]


def test_settings_come_from_the_usual_places(hub, user):
    (user.folder / "home").mkdir()
    (user.folder / "home/token").write_text("stored\n")
    user.succeeds(
        HOME=str(user.folder),
        PART="cache",
        HF_HUB_CACHE="~/other-${PART}",
        HF_ENDPOINT=hub.url + "/",
        HF_HUB_ETAG_TIMEOUT="1500000000000",
    )
    assert hub.requests[0].token == "Bearer stored"
    assert (user.folder / "other-cache/models--org--name/refs/main").exists()


def test_download_waits_for_the_lock_of_another_client(hub, user):
    path = user.cache / f".locks/models--org--name/{ETAG}.lock"
    path.parent.mkdir(parents=True)
    with ThreadPoolExecutor() as pool, path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        runs = [pool.submit(user.succeeds) for _ in range(2)]
        time.sleep(0.3)
        assert not hub.downloads(WEIGHTS)
    for run in runs:
        run.result()
    assert len(hub.downloads(WEIGHTS)) == 1


def test_offline_mode_uses_the_cache_and_no_network(hub, user):
    assert "HF_HUB_OFFLINE" in user.fails(HF_HUB_OFFLINE="1")
    assert not hub.requests
    user.succeeds()
    hub.requests.clear()
    user.succeeds(HF_HUB_OFFLINE="1")
    user.succeeds(f"{REPO}@{hub.refs['main']}", TRANSFORMERS_OFFLINE="Yes")
    assert not hub.requests


@pytest.mark.parametrize("lost", [[SHARDS[1]], [SHARDS[1], INDEX]])
def test_offline_mode_refuses_a_partial_snapshot(hub, user, lost):
    commit = hub.publish(SHARDED)
    user.succeeds()
    for name in lost:
        (user.repo / "snapshots" / commit / name).unlink()
    assert "no complete copy" in user.fails(HF_HUB_OFFLINE="1")


def test_unreachable_hub_falls_back_on_the_cache(hub, user):
    user.succeeds()
    hub.close()
    assert "cached" in user.succeeds()


def test_unreachable_hub_is_an_error_without_a_cached_copy(hub, user):
    hub.close()
    assert f"cannot reach {hub.url}" in user.fails()


def test_failed_update_keeps_the_old_commit(hub, user):
    user.succeeds()
    hub.publish(CONFIG | {WEIGHTS: safetensors(seed=1)})
    hub.refused[WEIGHTS] = Reply(404)
    user.fails()
    assert user.snapshot() == MODEL


@pytest.mark.parametrize("status", [401, 403, 404])
def test_unknown_id_fails_at_once_and_leaves_nothing(hub, user, status):
    hub.faults["GET", "listing"] = [answer(status)]
    message = user.fails()
    assert all(part in message for part in (REPO, "no such model", "folder", "HF_TOKEN"))
    assert len(hub.requests) == 1
    assert not user.cache.exists()


@pytest.mark.parametrize("error_codes", [True, False])
def test_unknown_revision_is_told_from_an_unknown_model(hub, user, error_codes):
    hub.error_codes = error_codes
    assert 'no revision "v9"' in user.fails(f"{REPO}@v9")
    assert "no such model" in user.fails("nobody@v9")
    assert not user.cache.exists()


def test_gated_model_names_the_page_to_visit(hub, user):
    hub.refused = dict.fromkeys(MODEL, Reply(403, {"X-Error-Code": "GatedRepo"}))
    message = user.fails()
    assert all(part in message for part in ("gated", f"{hub.url}/{REPO}", "HF_TOKEN"))
    assert not user.cache.exists()


def test_refused_side_file_is_skipped_and_not_asked_for_again(hub, user):
    hub.publish(MODEL | {"README.md": b"text"})
    hub.refused["README.md"] = Reply(403)
    assert "README.md" in user.succeeds()
    hub.requests.clear()
    assert "README.md" in user.succeeds()
    assert len(hub.requests) == 1


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "merges.txt", WEIGHTS])
def test_refused_essential_file_is_an_error(hub, user, name):
    hub.publish({name: b"{}"} | MODEL)
    hub.refused[name] = Reply(404)
    assert name in user.fails()


@pytest.mark.parametrize("name", ["../../../out.json", "a/../../out.json", "{folder}/out.json"])
def test_file_name_that_leaves_the_cache_is_refused(hub, user, name):
    hub.publish(MODEL | {name.format(folder=user.folder): b"{}"})
    assert "invalid file name" in user.fails()
    assert not list(user.folder.iterdir())


def test_etag_that_leaves_the_cache_is_refused(hub, user):
    hub.etags[WEIGHTS] = "../../../out"
    assert "invalid etag" in user.fails()
    assert not list(user.folder.iterdir())


def test_commit_that_leaves_the_cache_is_refused(hub, user):
    hub.refs["main"] = "../../../out"
    hub.commits["../../../out"] = MODEL
    assert "invalid commit" in user.fails()
    assert not list(user.folder.iterdir())


@pytest.mark.parametrize(
    ("step", "header", "wait"),
    [
        (("GET", "listing"), '"api";r=0;t=1', 2),
        (("GET", WEIGHTS), '"api";r=40;t=280, "resolvers"; t=2; r=0', 3),
    ],
)
def test_the_wait_in_a_ratelimit_header_is_kept(hub, user, step, header, wait):
    policy = '"fixed window";"api";q=500;w=300'
    hub.faults[step] = [answer(429, {"RateLimit": header, "RateLimit-Policy": policy})]
    start = time.monotonic()
    assert f"trying again in {wait} s" in user.succeeds()
    assert time.monotonic() - start >= wait


@pytest.mark.parametrize(
    ("status", "header"), [(503, '"api";r=0;t=280'), (429, '"api";r=9;t=280'), (429, ";=,t=x;r")]
)
def test_a_ratelimit_header_that_is_not_the_cause_is_ignored(hub, user, status, header):
    hub.faults["GET", "listing"] = [answer(status, {"RateLimit": header})]
    assert "trying again" not in user.succeeds()


def test_a_lasting_rate_limit_is_named(hub, user):
    hub.faults["GET", "listing"] = [answer(429)] * 4
    message = user.fails()
    assert "rate limit" in message and "HF_TOKEN" in message and "cannot reach" not in message


INVALID_TOKEN = {"X-Error-Message": "Invalid credentials in Authorization header"}
EXPIRED_TOKEN = {"X-Error-Message": 'User Access Token "ci" is expired'}


@pytest.mark.parametrize(
    "headers", [INVALID_TOKEN, EXPIRED_TOKEN | {"X-Error-Code": "RepoNotFound"}]
)
def test_an_expired_token_is_told_from_a_missing_model(hub, user, headers):
    hub.faults["GET", "listing"] = [answer(401, headers)]
    message = user.fails(HF_TOKEN="secret")
    assert "token in HF_TOKEN" in message and "expired" in message
    assert "no such model" not in message and "secret" not in message
    assert "no such model" in user.fails("nobody/nothing", HF_TOKEN="secret")


def test_a_token_that_expires_midway_loses_no_side_file(hub, user):
    hub.publish(MODEL | {"README.md": b"text"})
    (user.folder / "token").write_text("stored")
    hub.faults["HEAD", "README.md"] = [answer(401, INVALID_TOKEN)]
    assert f"token in {user.folder}/token" in user.fails(HF_TOKEN_PATH=f"{user.folder}/token")
    user.succeeds()
    assert "README.md" in user.snapshot()


def test_an_expired_token_is_a_warning_if_the_model_is_cached(hub, user):
    user.succeeds()
    hub.faults["GET", "listing"] = [answer(401, EXPIRED_TOKEN)]
    warning = user.succeeds(HF_TOKEN="secret")
    assert "expired" in warning and "cached" in warning


@pytest.mark.parametrize(("files", "name"), [(MODEL, WEIGHTS), (SHARDED, SHARDS[1])])
def test_a_file_over_50_gb_is_refused_before_any_weights_are_fetched(hub, user, files, name):
    hub.publish(files)
    hub.sizes[name] = 50_000_000_001
    hub.faults["GET", name] = [answer(400)]
    message = user.fails()
    assert all(part in message for part in (name, "over 50 GB", f"hf download {REPO}"))
    assert {request.name for request in hub.downloads()} <= {INDEX}


def test_a_file_over_50_gb_is_named_when_its_parts_are_refused_too(hub, user):
    hub.sizes[WEIGHTS] = 400_000_000_000
    hub.faults["GET", WEIGHTS] = [answer(400)]
    user.command = "inspect"
    assert "over 50 GB" in user.fails()


@pytest.fixture
def tls_hub(tmp_path):
    """With a certificate that it signed itself."""
    pem = tmp_path / "hub.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -keyout - -addext"
    made = subprocess.run(
        [*request.split(), "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    pem.write_bytes(made.stdout)
    server = MockHub(pem)
    server.publish(MODEL)
    yield server
    server.close()


UNSET_CERTIFICATES = dict.fromkeys(["CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], "")


@pytest.mark.skipif(not Path("/etc/debian_version").exists(), reason="needs Debian's certificates")
def test_debians_certificates_are_found_without_libcurls_help(tls_hub, tmp_path):
    message = User(tls_hub, tmp_path).fails(**UNSET_CERTIFICATES)
    assert "/etc/ssl/certs/ca-certificates.crt" in message and "SSL_CERT_FILE" in message


def test_named_certificates_replace_the_systems(tls_hub, tmp_path):
    user = User(tls_hub, tmp_path)
    absent = str(tmp_path / "absent.pem")
    assert absent in user.fails(**UNSET_CERTIFICATES | {"SSL_CERT_FILE": absent})
    user.succeeds(**UNSET_CERTIFICATES | {"SSL_CERT_FILE": str(tls_hub.certificate)})
