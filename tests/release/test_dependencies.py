"""What the crates bring with them, and what they say of themselves."""

import re
from pathlib import Path

import pytest
from license_expression import ExpressionError, Licensing

import notices
from checkout import output

ALLOWED = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
}
HEAVY = re.compile(r"rocksdb|^(bindgen|clang-sys|cmake|cxx|link-cplusplus)$")


def is_allowed(expression):
    spdx = Licensing()

    def holds(term):
        if isinstance(term, spdx.AND | spdx.OR):
            return (all if isinstance(term, spdx.AND) else any)(map(holds, term.args))
        return str(term) in ALLOWED

    try:
        # Older crates write a slash for OR.
        return holds(spdx.parse(expression.replace("/", " OR "), simple=True))
    except ExpressionError:
        return False


@pytest.fixture(scope="module")
def metadata():
    return notices.cargo_metadata()


def heavy_dependencies(metadata, crate):
    """Those of a crate that bring RocksDB, libclang or C++ to its build."""
    tree = output("cargo", "tree", "--locked", "--package", crate, "--edges=normal,build", "--prefix=none")
    closure = {tuple(line.split()[:2]) for line in tree.splitlines()}

    def builds_cpp(package):
        has_script = any(target["kind"] == ["custom-build"] for target in package["targets"])
        files = Path(package["manifest_path"]).parent.rglob("*")
        return has_script and any(file.suffix in (".cc", ".cpp", ".cxx") for file in files)

    used = [package for package in metadata["packages"] if (package["name"], f"v{package['version']}") in closure]
    return {name for name, _ in closure if HEAVY.search(name)} | {each["name"] for each in used if builds_cpp(each)}


def test_the_client_builds_without_rocksdb_or_cpp(metadata):
    assert heavy_dependencies(metadata, "fabriq-client") == set()


def test_the_same_check_fails_for_the_server(metadata):
    assert {"librocksdb-sys", "bindgen"} <= heavy_dependencies(metadata, "fabriq-server")


def test_all_that_is_shipped_has_an_allowed_licence(metadata, tmp_path):
    packages = notices.crates(metadata) + notices.npm_packages(tmp_path)
    assert {"librocksdb-sys", "rstar", "leaflet", "preact", "uplot"} <= {package.name for package in packages}
    assert {package.name: package.licence for package in packages if not is_allowed(package.licence)} == {}


@pytest.mark.parametrize("expression", ["MIT/Apache-2.0", "GPL-2.0-only OR MIT", "(MPL-2.0 OR MIT) AND ISC"])
def test_a_choice_needs_one_allowed_licence(expression):
    assert is_allowed(expression)


@pytest.mark.parametrize(
    "expression", ["", "GPL-3.0-only", "(MIT OR ISC) AND AGPL-3.0-only", "MIT WITH Commons-Clause", "SEE LICENSE IN x"]
)
def test_other_licences_are_refused(expression):
    assert not is_allowed(expression)


def test_crates_that_may_be_published_describe_themselves(metadata):
    members = [package for package in metadata["packages"] if package["id"] in metadata["workspace_members"]]
    public = {package["name"]: package for package in members if package["publish"] != []}
    assert "fabriq-client" in public
    assert {package["license"] for package in public.values()} == {"Apache-2.0"}
    fields = ("description", "keywords")
    assert [f"{name}: {field}" for name in public for field in fields if not public[name][field]] == []
