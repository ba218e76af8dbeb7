"""The shape of the code, and the scripts beside it."""

import ast
import importlib.util
import sys

import pytest

from tests.support.programs import ROOT, code, finish

LAYERS = ["errors", "arguments", "digests", "runtime", "plan", "media", "table", "cache", "transforms", "dataset"]
LAYERS += ["loader", "lightning", "transformers", "writing", "formats", "lerobot", "cli", "__main__", "__init__"]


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
            assert top != "pypaimon" or layer in ("table", "writing"), (path, name)


def test_only_the_runtime_starts_threads_and_only_the_workers_processes():
    sources = {path.name: path.read_text() for path in (ROOT / "paimon_windows").rglob("*.py")}
    assert [name for name, text in sources.items() if "Thread(" in text] == ["threads.py"]
    assert [name for name, text in sources.items() if "Popen(" in text or ".Process(" in text] == ["processes.py"]
    assert [name for name, text in sources.items() if "os.fork(" in text] == ["supervisor.py"]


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
