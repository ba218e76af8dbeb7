"""Damaged files of a table are errors and never data, and BLOBs behind HTTP addresses are read by ranges."""

import random
import shutil
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pypaimon.table.row.blob import BlobDescriptor

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.table.paimon import plain_append as plain_writer
from tests.support.episodes import files_in, ours, record
from tests.support.reference import plain, windows
from tests.support.servers import serving
from tests.support.tables import Table, column_table, frames

VALUES = [random.Random(number).randbytes(3000) for number in range(40)]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


def values_of(dataset):
    return [value for batch in pw.WindowLoader(dataset, 8) for (value,) in batch["x"]]


@pytest.mark.parametrize("place", ["local", "s3"])
def test_a_flipped_bit_in_a_blob_is_an_error_and_is_never_cached(s3, tmp_path, place):
    table = Table(tmp_path, blob=True).write(frames([6]))
    (blob,) = table.files("*.blob")
    whole, image = blob.read_bytes(), table.rows[2]["image"]

    def dataset():
        source = table.path if place == "local" else pw.Source(s3.upload(table, "crc"), storage_options=s3.options)
        return pw.WindowDataset(source, decode={"image": pw.EncodedImage(on_corrupt="mask")}, cache=pw.Cache(tmp_path))

    for at in range(whole.index(image) - 4, whole.index(image) + len(image) + 12, 61):
        blob.write_bytes(flipped(whole, at))
        with pytest.raises(pw.StorageError, match=f"'image' does not match its CRC32.*{blob.name}.*Restore"):
            dataset()[2]
    blob.write_bytes(whole)
    assert plain(dataset()[:]) == windows(table.rows)


def test_a_parquet_page_that_fails_its_checksum_is_an_error_and_is_never_cached(tmp_path):
    table = column_table(tmp_path, VALUES)
    (file,) = table.files()
    size, rows = file.stat().st_size, pq.read_table(file)
    # As Java writes them, with checksums, and padded to the size that the manifest has.
    pq.write_table(
        rows, file, write_page_checksum=True, write_statistics=False, store_schema=False, use_dictionary=False
    )
    written = file.read_bytes()
    assert len(written) <= size
    footer = len(written) - 8 - int.from_bytes(written[-8:-4], "little")
    whole = written[:footer] + bytes(size - len(written)) + written[footer:]

    def dataset():
        return pw.WindowDataset(table.path, decode={"x": bytes}, cache=pw.Cache(tmp_path))

    file.write_bytes(flipped(whole, whole.index(VALUES[20]) + 99))
    with pytest.raises(pw.StorageError, match=f"{file.name}.*checksum.*Restore"):
        values_of(dataset())
    file.write_bytes(whole)
    assert values_of(dataset()) == VALUES


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two episodes with files of their own, one of them labelled."""
    table = tmp_path_factory.mktemp("damage") / "robots.db/arm"
    record(table, [0, 1], has_video=False)
    pw.set_labels(table, {"episode_index": [0], "score": [0.25]})
    return table.parent


@pytest.fixture
def arm(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "robots.db") / "arm"


def with_a_damaged_page(path, column=0):
    """The last byte of a column's chunk belongs to its last page."""
    chunk = pq.read_metadata(path).row_group(0).column(column)
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return flipped(path.read_bytes(), start + chunk.total_compressed_size - 1)


def test_every_parquet_file_that_is_written_has_page_checksums(arm, tmp_path):
    pw.compact(arm)
    plain_writer.append(tmp_path, "robots.plain", [pa.table({"x": [1]})])
    paths = list(tmp_path.rglob("*.parquet"))
    assert {path.parents[1].name for path in paths} >= {"arm", "arm__tasks", "arm__episodes", "arm__info", "plain"}
    for path in paths:
        with pytest.raises(OSError, match="checksum verification failed"):
            pq.read_table(pa.BufferReader(with_a_damaged_page(path)), page_checksum_verification=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda arm: ours(arm, has_video=False),
        lambda arm: pw.set_labels(arm, {"episode_index": [0], "frame_index": [1], "state": [[9, 9]]}),
        pw.compact,
        lambda arm: pw.export_lerobot(arm, arm.parents[1] / "exported"),
    ],
    ids=["read", "label", "compact", "export"],
)
def test_damaged_numbers_never_reach_a_new_file(arm, use):
    for path in arm.rglob("*.vector.parquet"):
        path.write_bytes(with_a_damaged_page(path))
    before = files_in(arm.parents[1])
    with pytest.raises(pw.StorageError, match=r"file data-.*\.vector\.parquet is damaged.*checksum.*Restore"):
        use(arm)
    assert files_in(arm.parents[1]) == before


@pytest.mark.parametrize("column", ["take", "score"])
def test_a_check_finds_damage_behind_a_warm_cache_and_in_a_label(arm, tmp_path, column):
    def checked():
        return CliRunner().invoke(main, ["inspect", str(arm), "--check", "--cache-dir", str(tmp_path / "cache")])

    pw.WindowDataset(arm, cache=pw.Cache(tmp_path / "cache"))[:]
    assert checked().exit_code == 0
    path = next(each for each in arm.glob("bucket-0/*.parquet") if column in pq.read_schema(each).names)
    path.write_bytes(with_a_damaged_page(path, pq.read_schema(path).names.index(column)))
    result = checked()
    assert result.exit_code == 1
    assert path.name in result.output


def test_a_changed_bit_in_a_manifest_a_schema_a_snapshot_or_a_deletion_vector_never_gives_other_rows(tmp_path):
    record(arm := tmp_path / "robots.db/arm", [0, 1, 2], has_video=False, commit_every=3)
    pw.delete_episodes(arm, [1])
    pw.expire(arm, older_than="0s")

    def rows():
        snapshot, columns = pw.Source(arm).open(), ["episode_index", "state"]
        return [batch.to_pylist() for split in snapshot.plan(columns) for batch in snapshot.read(split, columns, 8)]

    expected, rng = rows(), random.Random(0)
    vectors = list(arm.glob("index/index-*"))
    for path in (*arm.glob("manifest/*"), *arm.glob("s*/s*-*"), *vectors):
        whole = path.read_bytes()
        # A vector starts with a version, a length and a name. The other files end in their seals.
        places = range(9, len(whole)) if path in vectors else rng.sample(range(len(whole) - 34), 5)
        for at in places:
            path.write_bytes(flipped(whole, at))
            with pytest.raises(pw.StorageError, match=f"{path.name} does not match its checksum"):
                rows()
        path.write_bytes(whole)
    assert len(vectors) == 1
    assert rows() == expected


def test_expire_deletes_nothing_by_a_damaged_manifest(arm):
    path = max(arm.glob("manifest/manifest-????????-*"), key=lambda each: each.stat().st_mtime)
    path.write_bytes(flipped(path.read_bytes(), path.stat().st_size - 40))
    before = files_in(arm)
    with pytest.raises(pw.StorageError, match=f"{path.name} does not match its checksum"):
        pw.expire(arm, older_than="0s")
    assert files_in(arm) == before


def scores(table):
    snapshot = pw.Source(table).open()
    splits = snapshot.plan(["score"])
    return [score for split in splits for rows in snapshot.read(split, ["score"], 8) for score in rows[0].to_pylist()]


@pytest.mark.parametrize(
    ("whole", "damaged", "message"),
    [
        (b"\x18\x05score", b"\x18\x05scord", "describes the columns in two ways"),
        (b"\x15\x0a\x25\x02\x18", b"\x15\x08\x25\x02\x18", "describes the columns in two ways"),
        (b"\x1c\x15\x06\x15\x10", b"\x1c\x15\x02\x15\x10", "gives 1 of its 3 rows"),
    ],
    ids=["a name in the footer", "DOUBLE as FLOAT in the footer", "the count in a page's header"],
)
def test_a_changed_bit_that_no_checksum_covers_is_an_error(arm, whole, damaged, message):
    assert scores(arm) == [0.25] * 3 + [None] * 3
    (path,) = (path for path in arm.rglob("*.parquet") if pq.read_schema(path).names == ["score"])
    path.write_bytes(path.read_bytes().replace(whole, damaged, 1))
    with pytest.raises(pw.StorageError, match=f"{path.name} is damaged: .*{message}"):
        scores(arm)


@pytest.fixture
def web(tmp_path):
    """A table whose descriptors point into the middle of a large file on a server, and what that server does."""
    content, state = bytes(10**6) + b"".join(VALUES) + bytes(10**7), {"mode": "ranges", "requests": []}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            while state["mode"] == "stall":
                time.sleep(0.05)
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            state["requests"].append(last + 1 - first)
            body = content[first : last + 1] if state["mode"] == "ranges" else content
            self.send_response({"ranges": 206, "whole": 200, "refuse": 403}[state["mode"]])
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with serving(Handler) as address:
        uri = f"{address}/frames.bin?signature=dummy-signature"
        cells = [BlobDescriptor(uri, 10**6 + 3000 * number, 3000).serialize() for number in range(len(VALUES))]
        table = column_table(tmp_path, cells, pa.large_binary(), options={"blob-descriptor-field": "x"})
        yield pw.WindowDataset(pw.Source(table.path, timeout=2), decode={"x": bytes}, cache=pw.Cache(tmp_path)), state
        state["mode"] = "ranges"


def test_http_blobs_are_fetched_by_range_and_once(web):
    dataset, server = web
    assert values_of(dataset) == values_of(dataset) == VALUES
    assert sorted(server["requests"]) == [10 * 3000, 30 * 3000]


def test_a_server_without_ranges_gets_a_warning(web):
    dataset, server = web
    server["mode"] = "whole"
    with pytest.warns(pw.PaimonWindowsWarning, match=r"frames.bin\?\*\*\* ignores byte ranges"):
        assert values_of(dataset) == VALUES
    assert len(server["requests"]) == 2  # one for each page


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "message"), [("stall", "no answer for 2 s|timed out"), ("refuse", "403")])
def test_a_failing_http_server_is_named_without_the_signature(web, mode, message):
    dataset, server = web
    server["mode"] = mode
    with pytest.raises(pw.StorageError, match=message) as caught:
        values_of(dataset)
    assert "frames.bin" in str(caught.value)
    assert "dummy-signature" not in "".join(traceback.format_exception(caught.value))
