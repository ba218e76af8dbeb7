"""The types at the edge to pypaimon list only what its objects really have."""

import inspect

import pyarrow as pa
import pytest
from pypaimon import CatalogFactory, Schema
from pypaimon.manifest.index_manifest_file import IndexManifestFile
from pypaimon.manifest.manifest_file_manager import ManifestFileManager
from pypaimon.manifest.manifest_list_manager import ManifestListManager

from paimon_windows.table.paimon import types

OPTIONS = {"row-tracking.enabled": "true", "data-evolution.enabled": "true", "deletion-vectors.enabled": "true"}
PROTOCOLS = [kind for kind in vars(types).values() if inspect.isclass(kind) and kind.__module__ == types.__name__]


@pytest.fixture(scope="module")
def real_objects(tmp_path_factory):
    """By its type, one of each object."""
    rows = pa.table({"n": [1, 2, 3]})
    catalog = CatalogFactory.create({"warehouse": str(tmp_path_factory.mktemp("types"))})
    catalog.create_database("db", True)
    catalog.create_table("db.t", Schema.from_pyarrow_schema(rows.schema, options=OPTIONS), False)
    table = catalog.get_table("db.t")
    builder = table.new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(rows)
    builder.new_commit().commit(writer.prepare_commit())
    table.create_global_index("n")
    builder = table.new_batch_write_builder()
    builder.new_commit().commit(builder.new_update().delete_by_row_id([1]))
    table.create_tag("tag")

    snapshot = table.snapshot_manager().get_latest_snapshot()
    manifest = ManifestListManager(table).read_all(snapshot)[0]
    (split,) = table.new_read_builder().new_scan().plan().splits()
    index_entries = IndexManifestFile(table).read(snapshot.index_manifest)
    (deletions,) = [entry.index_file for entry in index_entries if entry.index_file.dv_ranges]
    (tree,) = [entry.index_file for entry in index_entries if entry.index_file.global_index_meta]
    return {
        types._Dataclass: snapshot,
        types.FileStatus: table.file_io.list_status(table.table_path)[0],
        types.FileIO: table.file_io,
        types.PaimonType: table.fields[0].type,
        types.PaimonField: table.fields[0],
        types.PaimonSchema: table.table_schema,
        types.SchemaChange: None,
        types.PaimonSnapshot: snapshot,
        types.PaimonTag: table.tag_manager().get("tag"),
        types.PaimonRow: split.partition,
        types.DataFile: split.files[0],
        types.ManifestEntry: ManifestFileManager(table).read(manifest.file_name)[0],
        types.Manifest: manifest,
        types.DeletionRange: next(iter(deletions.dv_ranges.values())),
        types.GlobalIndex: tree.global_index_meta,
        types.IndexFile: deletions,
        types.IndexEntry: index_entries[0],
        types.DeletionFile: split.data_deletion_files[0],
        types.PaimonSplit: split,
        types.PaimonOptions: table.options,
        types.SchemaManager: table.schema_manager,
        types.SnapshotManager: table.snapshot_manager(),
        types.TagManager: table.tag_manager(),
        types.PaimonTable: table,
    }


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda kind: kind.__name__)
def test_a_real_object_has_every_member_of_its_type(protocol, real_objects):
    real = real_objects[protocol]
    for name in inspect.get_annotations(protocol):
        assert not inspect.ismethod(getattr(real, name)), name
    for name, declared in vars(protocol).items():
        if inspect.isfunction(declared) and not name.startswith("_"):
            _, *parameters = inspect.signature(declared).parameters
            inspect.signature(getattr(real, name)).bind(**dict.fromkeys(parameters))
