#!/bin/sh
# Builds the module's zip in a directory that GOPROXY=file://DIRECTORY can read.
set -eu

[ $# -eq 2 ] || { echo "usage: $0 VERSION DIRECTORY" >&2; exit 2; }
version=v${1#v}
source=$(cd "$(dirname "$0")" && pwd)
module=$(sed -n 's/^module //p' "$source/go.mod")
mkdir -p "$2/$module/@v"
versions=$(cd "$2/$module/@v" && pwd)

# git writes the zip, from an index of its own, so that no other archiver is needed.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git init --quiet --bare "$scratch"
cd "$source"
export GIT_DIR="$scratch" GIT_WORK_TREE="$source" GIT_INDEX_FILE="$scratch/index"
git add -- ./*.go go.mod go.sum LICENSE README.md
git -c core.autocrlf=false archive --format=zip --prefix="$module@$version/" -o "$versions/$version.zip" \
    "$(git write-tree)"

cp go.mod "$versions/$version.mod"
printf '{"Version":"%s"}\n' "$version" > "$versions/$version.info"
grep -sqxF "$version" "$versions/list" || echo "$version" >> "$versions/list"
echo "$versions/$version.zip"
