import graphlib

import grimp

from tests.helpers import ROOT


def test_no_files_import_each_other_in_a_circle_even_for_annotations():
    graph = grimp.build_graph("workbench", cache_dir=None)
    # `from package import file` also names the package, and the public names load only on first use.
    files = {module for module in graph.modules if not graph.find_children(module)}
    imports = {file: graph.find_modules_directly_imported_by(file) & files for file in files}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300


def test_only_generate_builds_a_request_to_sample():
    sampling = {
        path for path in ROOT.glob("workbench/**/*.py") if "models.protocols import" in path.read_text()
    }
    builders = {path.name for path in sampling if " Request(" in path.read_text()}
    assert builders == {"generate.py"}
