import ast
from collections import defaultdict
from pathlib import Path

import audition


def test_a_public_class_name_means_one_thing():
    package, places = Path(audition.__file__).parent, defaultdict(list)
    linked = [package / name for name in ("flows", "tasks", "blocks")]  # rglob follows no link.
    for file in {path for folder in (package, *linked) for path in folder.rglob("*.py")}:
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                places[node.name].append(str(file.relative_to(package)))
    assert {"Record", "StageContext"} <= places.keys()
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
