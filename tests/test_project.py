"""The shape of the code, and the scripts beside it."""

import ast
import collections
import functools
import importlib.util
import sys

import pytest

from tests.support.programs import ROOT, code, finish

LAYERS = ["errors", "arguments", "digests", "runtime", "device", "plan", "media", "table", "cache", "transforms"]
LAYERS += ["dataset", "loader", "lightning", "transformers", "writing", "deriving", "curating", "formats"]
LAYERS += ["lerobot", "cli", "__main__", "__init__"]
PACKAGE = ROOT / "paimon_windows"


@functools.cache
def syntax_nodes():
    """Every node of the source, with its file's path in the package."""
    found = []
    for path in PACKAGE.rglob("*.py"):
        name = str(path.relative_to(PACKAGE))
        found += [(name, node) for node in ast.walk(ast.parse(path.read_text()))]
    return found


def files_with(*words):
    sources = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
    return [name for name, text in sources.items() if any(word in text for word in words)]


def imports(path):
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    for path in (ROOT / "paimon_windows").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for name in imports(path):
            top, second, *_ = (*name.split("."), "")
            if top == "paimon_windows":
                assert LAYERS.index(second) <= LAYERS.index(layer), (path, name)
            elif layer == "plan":
                assert top == "numpy" or top in sys.stdlib_module_names, (path, name)
            assert not name.startswith("concurrent") or layer == "runtime", (path, name)
            assert top != "pypaimon" or path.parent == PACKAGE / "table/paimon", (path, name)


def test_the_tests_mirror_the_packages():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} == packages


def test_no_two_classes_share_a_name():
    places = collections.defaultdict(list)
    for path, node in syntax_nodes():
        if isinstance(node, ast.ClassDef):
            places[node.name.lstrip("_")].append(path)
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_every_error_is_made_with_a_remedy():
    classes = [node for _, node in syntax_nodes() if isinstance(node, ast.ClassDef)]
    ours = {"PaimonWindowsError"}
    for _ in range(3):  # children, and theirs
        ours |= {each.name for each in classes if ours & set(map(ast.unparse, each.bases))}
    calls = [(path, node) for path, node in syntax_nodes() if isinstance(node, ast.Call)]
    made = [(path, call) for path, call in calls if getattr(call.func, "id", None) in ours]
    assert len(made) > 400
    without = [(path, call.lineno) for path, call in made if "remedy" not in [each.arg for each in call.keywords]]
    assert without == []


def test_only_one_file_looks_at_the_call_stack():
    assert files_with("currentframe", "_getframe", "inspect.stack", "f_back") == ["runtime/callers.py"]


def test_only_the_runtime_starts_threads_and_only_the_workers_processes():
    assert files_with("Thread(") == ["runtime/threads.py"]
    assert files_with("Popen(", ".Process(") == ["loader/workers/processes.py"]
    assert files_with("os.fork(") == ["loader/workers/supervisor.py"]


def test_only_the_cache_and_its_manager_know_the_policy():
    paths = (path for path in (ROOT / "paimon_windows").rglob("*.py") if "cache" not in path.parts)
    users = {path.name for path in paths if any(name.endswith(".Policy") for name in imports(path))}
    assert users <= {"cache_manager.py"}


@pytest.mark.slow
def test_the_gpu_benchmark_runs_without_pypaimon():
    program = """
        import runpy, sys
        sys.modules["pypaimon"] = None
        runpy.run_path(sys.argv.pop(1), run_name="__main__")
    """
    options = ["--device", "cpu", "--batch-size", 1, "--steps", 1, "--rounds", 1, "--workers", 1]
    output = finish(code(program, "gpu_benchmark.py", *options, cwd=ROOT / "scripts"))
    assert output.count("of copy bandwidth") == 6
    assert output.count("ResNet-18") == 3
