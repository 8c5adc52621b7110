# shellcheck shell=bash
# What each tests/NAME/run begins with: it moves to the repository's root, and names the suite after that directory.
set -euo pipefail
suite=tests/$(basename "$(cd "$(dirname "$0")" && pwd)")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

built=$PWD/target/${suite#tests/}
[ "$suite" != tests/release ] || built+=-tests # target/release is cargo's.
venv=$PWD/target/python
export PATH=$PATH:/usr/sbin:/sbin AWS_EC2_METADATA_DISABLED=true
export PYTHONPATH=$PWD/tests/common PYTHONPYCACHEPREFIX=$PWD/target/pycache RUFF_NO_CACHE=true

# shellcheck disable=SC2034 # For the scripts that source this one.
pytest=("$venv/bin/python" -m pytest -c tests/pyproject.toml --rootdir . -o "testpaths=$suite" -o "cache_dir=$built/pytest")

die() { echo "$suite/run: $*" >&2; exit 1; }

# locked NAME COMMAND...: runs the command while no other suite runs one under that name.
locked() {
    mkdir -p target/locks
    { flock 9 && "${@:2}" 9>&-; } 9>"target/locks/$1"
}

# made DIRECTORY INPUT... -- COMMAND...: has the command make the directory anew, unless that was done from the same
# inputs. Each input is a file, a directory or a version. `set -e` does not hold in the command.
made() { locked "$(realpath -m "$1" | cksum | cut -d' ' -f1)" make_if_stale "$@"; }

make_if_stale() {
    local directory=$1 digest=$PWD
    while shift && [ "$1" != -- ]; do
        if [ -e "$1" ]; then digest+=" $(find "$1" -type f -exec cksum {} + | sort | cksum)"; else digest+=" $1"; fi
    done
    [ -f "$directory/.stamp" ] && [ "$(<"$directory/.stamp")" = "$digest" ] && return
    rm -rf "$directory"
    "${@:2}" && echo "$digest" >"$directory/.stamp"
}

pip_install() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"; }
make_python() { python3 -m venv "$venv" && pip_install -r tests/requirements.txt; }
setup_python() { made "$venv" "$(python3 --version)" tests/requirements.txt -- make_python; }

setup_npm() {
    made "$1/node_modules" "$1"/package{,-lock}.json -- npm --prefix "$1" ci --ignore-scripts --no-audit --no-fund
}

# Two Mavens at once can damage the downloads that they share.
maven() { locked maven mvn -q -B "$@"; }

# from_conda PREFIX ARGUMENT...: installs from conda-forge. It fails where there is no conda client.
from_conda() {
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    CONDA_PKGS_DIRS=$PWD/target/conda locked conda \
        "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

lint_python() {
    "$venv/bin/ruff" check "$@"
    "$venv/bin/ruff" format --check "$@"
}
