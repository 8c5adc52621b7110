"""The release workflow, as far as it can be checked without running it, and the versions that it compares."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml

from harness import ROOT, need
from versions import SDK_FILES, version_in

WORKFLOW = (ROOT / ".github/workflows/release.yml").read_text()
JOBS = yaml.safe_load(WORKFLOW)["jobs"]
VERSION = version_in(ROOT / "Cargo.toml")
SCRIPT = "tests/release/versions.py"


def actionlint(text):
    need(shutil.which("actionlint"), "actionlint")
    need(shutil.which("shellcheck"), "shellcheck")
    return subprocess.run(["actionlint", "-"], input=text, cwd=ROOT, capture_output=True, text=True)


def compare_versions(root, tag):
    return subprocess.run([sys.executable, root / SCRIPT, tag], capture_output=True, text=True)


def test_actionlint_accepts_the_workflow():
    done = actionlint(WORKFLOW)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("ubuntu-24.04-arm", "ubuntu-24.04-arm64", 'label "ubuntu-24.04-arm64" is unknown'),
        ("merge-multiple:", "merge:", 'input "merge" is not defined'),
        ("needs: [check, image]", "needs: image", 'property "check" is not defined'),
        ('"$TAG"', "$TAG", "SC2086"),
        ('"$TAG"', '"${{ github.event.head_commit.message }}"', "potentially untrusted"),
    ],
    ids=["a runner", "an action's input", "a job's output", "quoting", "untrusted text"],
)
def test_actionlint_catches_a_planted_fault(old, new, complaint):
    done = actionlint(WORKFLOW.replace(old, new))
    assert done.returncode == 1
    assert complaint in done.stdout


def test_no_expression_is_pasted_into_a_script():
    """actionlint lets some through, such as a tag's name."""
    assert [step for job in JOBS.values() for step in job["steps"] if "${{" in step.get("run", "")] == []


def test_only_the_release_may_write_and_it_runs_none_of_the_repositorys_code():
    assert yaml.safe_load(WORKFLOW)["permissions"] == {"contents": "read"}
    granted = {name: job["permissions"] for name, job in JOBS.items() if job.get("permissions")}
    assert granted == {"release": {"contents": "write"}}
    assert "actions/checkout" not in str(JOBS["release"])


def test_the_workflow_builds_with_the_workspaces_rust():
    rust = re.search(r'^rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
    assert JOBS["server"]["container"].startswith(f"rust:{rust}-")


@pytest.mark.parametrize("tag", ["", f"v{VERSION}"])
def test_the_sdks_have_the_workspaces_version(tag):
    done = compare_versions(ROOT, tag)
    assert (done.returncode, done.stdout) == (0, f"{VERSION}\n"), done.stderr


@pytest.mark.parametrize("tag", [VERSION, f"v{VERSION}-rc.1", "v0.0.1"])
def test_another_tag_is_refused(tag):
    done = compare_versions(ROOT, tag)
    assert done.returncode == 1
    assert f"the tag is {tag} " in done.stderr


@pytest.mark.parametrize("stale", SDK_FILES)
def test_an_sdk_with_another_version_is_refused(tmp_path, stale):
    for name in (SCRIPT, "Cargo.toml", *SDK_FILES):
        text = (ROOT / name).read_text()
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.replace(f'"{VERSION}"', '"0.0.1"') if name == stale else text)
    done = compare_versions(tmp_path, f"v{VERSION}")
    assert done.returncode == 1
    assert done.stderr.endswith(f"but {stale} has 0.0.1\n")
