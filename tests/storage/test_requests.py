"""What is sent to servers, and what is made of their worse answers."""

import contextlib

import pytest
import zarr

from terrazarr_serverless.errors import Changed, Denied, Fault, Refused, Transient
from terrazarr_serverless.storage import Location
from tests.aws_lambda.serving import Server


@pytest.fixture
def scripted(monkeypatch):
    """Gives a storage whose requests get these replies in turn, and the list of the requests."""
    monkeypatch.setattr("random.uniform", lambda *_: 0)
    with contextlib.ExitStack() as stack:

        def start(scheme, *replies):
            seen = []

            def respond(request):
                seen.append((request.command, request.path, request.headers, request.body))
                reply = replies[min(len(seen), len(replies)) - 1]
                request.reply(*reply)
                request.close_connection = reply is CUT

            url = stack.enter_context(contextlib.closing(Server(respond))).url
            if scheme == "http":
                return Location.parse(f"{url}/in?design=v2").open(), seen
            return Location.parse("s3://bucket", {"endpoint_url": url}).open(), seen

        yield start


CUT = (200, b"ha", {"content-length": 4})
CONFLICT = (409, b"<Error><Code>ConditionalRequestConflict</Code></Error>")


def undeleted(code):
    return (
        200,
        f"<DeleteResult><Error><Key>b</Key><Code>{code}</Code></Error></DeleteResult>".encode(),
    )


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_body_that_breaks_off_is_fetched_again(scripted, scheme):
    assert scripted(scheme, CUT, CUT, (200, b"half"))[0].read("a") == b"half"
    with pytest.raises(Transient):
        scripted(scheme, CUT)[0].read("a")


def test_only_json_may_come_from_a_server_that_ignores_ranges(scripted):
    assert scripted("http", (200, b' {"type": 1}'))[0].read("a", 0, 3) == b' {"'
    with pytest.raises(Fault, match="does not answer range requests"):
        scripted("http", (200, b"II*\0 and so on"))[0].read("a", 0, 3)


def test_a_conflict_is_no_verdict(scripted):
    assert scripted("s3", CONFLICT, (200,))[0].create("a", b"1")
    storage, seen = scripted("s3", (200, b"old", {"etag": '"e"'}), CONFLICT, (200,))
    assert storage.swap("a", b"old", b"new")
    assert [headers["If-Match"] for _, _, headers, _ in seen] == [None, '"e"', '"e"']
    with pytest.raises(Transient):
        scripted("s3", CONFLICT)[0].create("a", b"1")


@pytest.mark.parametrize(("found", "is_swapped"), [(b"new", True), (b"theirs", False)])
def test_a_refused_swap_counts_only_if_our_bytes_are_there(scripted, found, is_swapped):
    storage, _ = scripted("s3", (200, b"old", {"etag": '"e"'}), (412,), (200, found))
    assert storage.swap("a", b"old", b"new") == is_swapped


def test_only_the_keys_that_failed_are_deleted_again(scripted):
    storage, seen = scripted("s3", undeleted("InternalError"), (200, b"<DeleteResult/>"))
    storage.delete(["a", "b"])
    assert [body.count(b"<Key>") for *_, body in seen] == [2, 1]
    with pytest.raises(Denied, match="s3:DeleteObject"):
        scripted("s3", undeleted("AccessDenied"))[0].delete(["b"])


@pytest.mark.parametrize("validator", ["etag", "last-modified"])
def test_a_web_file_is_checked_by_the_reply_that_brings_its_bytes(scripted, validator):
    old, new = ((206, b"x", {"content-range": "bytes 0-0/9", validator: v}) for v in "12")
    storage, seen = scripted("http", old, old, new)
    stamp = storage.stat("a").stamp
    assert storage.read("a", 0, 1, stamp) == b"x"
    with pytest.raises(Changed):
        storage.read("a", 0, 1, stamp)
    assert [path for _, path, _, _ in seen] == ["/in/a?design=v2"] * 3


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_403_is_absence_only_for_a_guess(scripted, scheme):
    storage, _ = scripted(scheme, (403,))
    assert storage.probe(storage.stat, "a.tfw") is storage.probe(storage.read, "a.tfw") is None
    with pytest.raises(Denied):
        storage.read_if_present("c/0/0")


def test_another_service_gets_no_checksum_and_the_region_of_aws_region(scripted, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-south-1")
    storage, seen = scripted("s3", (200,))
    storage.write("a", b"1")
    [(_, _, headers, _)] = seen
    assert "/eu-south-1/s3/" in headers["Authorization"]
    assert not [name for name in headers if "checksum" in name.lower()]


def test_objects_are_served_with_their_type_and_cache_control(bucket, s3_server):
    rule = "public, max-age=60"
    base = Location.parse(f"{bucket}/base", {"cache_control": "no-store"}).open()
    storage = Location.parse(f"{bucket}/out", {"cache_control": rule}).open()
    expected = {
        "0/zarr.json": ("application/json", rule),
        "index.html": ("text/html; charset=utf-8", rule),
        "thumbnail.png": ("image/png", rule),
        "0/json/c/0": ("application/octet-stream", rule),
        "_terrazarr/manifest.json": ("application/json", None),
    }
    for key in expected:
        base.write(key, b"1")
    for put in (lambda key: storage.copy_from(base, key), lambda key: storage.write(key, b"2")):
        for key, headers in expected.items():
            put(key)
            found = s3_server.client.head_object(Bucket=storage.bucket, Key=f"out/{key}")
            assert (found["ContentType"], found.get("CacheControl")) == headers
    assert base.meter.counts["gets"] == 0


@pytest.mark.parametrize("name", ["design", "keyword", "monkey", "author", "assignee", "bbox"])
def test_a_harmless_parameter_is_kept(name):
    url = f"https://example.com/a.tif?v=1&{name}=2020/"
    assert Location.parse(url).url == url


@pytest.mark.parametrize(
    "name",
    ["sig", "X-Amz-Signature", "X-Amz-Credential", "AWSAccessKeyId", "Key-Pair-Id", "api%5Fkey",
     "token", "authToken", "__token__", "key", "userKey", "password", "subscription-key"],
)  # fmt: skip
def test_a_signed_url_is_refused_and_not_repeated(name):
    with pytest.raises(Refused, match="password or a signature") as refusal:
        Location.parse(f"https://example.com/a.tif?v=1&{name}=hunter2")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("place", [zarr.storage.MemoryStore(), None, {}, "a\0b"])
def test_what_is_no_path_is_refused(place):
    with pytest.raises(Refused, match="give a local path"):
        Location.parse(place)
