"""The fingerprint follows what code does, and nothing else."""

import pytest

from labbook.code_fingerprint import fingerprint

SOURCE = "import helper\n\ndef f(x, y=0):\n    return helper.g(x) + 1.0, 'a'\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return fingerprint(folder / next(iter(files)))


def test_words_layout_and_place_do_not_count(folder):
    other = '"""Hi."""\nimport helper  # why\n'
    other += 'def f(\n  x, y = 0,\n):\n  "Doc."\n  return (helper.g(x) + 1., "a")'
    first = write(folder / "a", {"one.py": SOURCE, "helper.py": "g = abs", "else.py": "x = 1"})
    assert first == write(folder / "b", {"two.py": other, "helper.py": "g = (abs)  # same"})


def test_it_is_the_same_in_every_python(folder):
    assert write(folder, {"one.py": SOURCE + "class A:\n    b = f'{f!r:>3} c'\n"}) == "42eade8ab11f"


@pytest.mark.parametrize(
    "old, new", [("1.0", "1"), ("+", "-"), ("'a'", "''"), ("y=0", "y=None"), ("x, y", "y, x")]
)
def test_any_edit_to_the_code_counts(folder, old, new):
    before = write(folder, {"one.py": SOURCE})
    assert write(folder, {"one.py": SOURCE.replace(old, new)}) != before


@pytest.mark.parametrize("place", ["project", "lib/site-packages"])
@pytest.mark.parametrize("line", ["from . import b", "from .b import x", "import pack.b"])
def test_imported_modules_count_also_when_imported_late(folder, place, line):
    files = {"pack/a.py": f"def f():\n    {line}", "pack/__init__.py": "", "pack/c.py": "x = 1"}
    files["pack/b.py"] = "from pack import a\nfrom pack.c import x"
    before = write(folder / place, files)
    assert write(folder / place, files | {"pack/c.py": "x = 2"}) != before


def test_other_installed_packages_do_not_count(folder):
    library = folder / "site-packages"
    before = write(library, {"one.py": SOURCE, "helper.py": "g = abs"})
    assert write(library, {"one.py": SOURCE, "helper.py": "g = int"}) == before


def test_what_is_not_python_has_none(folder):
    assert write(folder, {"one.py": "def ("}) is None
    assert fingerprint(folder / "absent.py") is None
