# Builds every package and tries it. For a tag it then makes the release; run by hand on a branch, it publishes nothing.
# CONTRIBUTING.md, under "Releasing", has its settings.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      version: ${{ steps.version.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Compare the versions
        id: version
        env:
          TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
        run: |
          version=$(python3 tests/release/versions.py "$TAG")
          echo "version=$version" >>"$GITHUB_OUTPUT"
      - name: Refuse a registry that is only partly set up
        if: (vars.IMAGE_REGISTRY || vars.IMAGE_NAME) && !(vars.IMAGE_REGISTRY && vars.IMAGE_NAME && vars.IMAGE_USER)
        run: |
          echo "::error::Set all of the variables IMAGE_REGISTRY, IMAGE_NAME and IMAGE_USER, or none"
          exit 1

  server:
    needs: check
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # Debian 12, since programs linked against the runner's own glibc would not start on older systems.
    container: rust:1.95-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: "22"
          package-manager-cache: false
      - name: Install micromamba, for the prebuilt RocksDB
        uses: mamba-org/setup-micromamba@f457c30a868e4760d3a6fcea5f25dc655b8edf39 # v3
        with:
          micromamba-version: 2.8.1-0
          init-shell: none
          generate-run-shell: false
          post-cleanup: none
      - run: make dist
      - uses: actions/upload-artifact@v7
        with:
          name: packages-${{ matrix.arch }}
          path: target/dist/
          if-no-files-found: error

  try-server:
    needs: server
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # The oldest system that the packages are for.
    container: ubuntu:22.04
    timeout-minutes: 20
    env:
      DEBIAN_FRONTEND: noninteractive
      PYTHONPATH: tests/common
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: packages-${{ matrix.arch }}
          path: target/dist
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends python3-pytest
      - name: Try the tarball
        run: |
          tar -C target -xf target/dist/*.tar.gz
          python3 tests/release/smoke.py target/fabriq-*/bin
      - name: Try the Debian package
        run: |
          apt-get install -y -qq ./target/dist/*.deb
          python3 tests/release/smoke.py /usr/bin

  sdks:
    needs: [check, server]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # The oldest version of each language that its SDK takes.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - uses: actions/setup-node@v6
        with:
          node-version: "20"
          package-manager-cache: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: sdk/go/go.mod
          cache: false
      - uses: actions/download-artifact@v8
        with:
          name: packages-amd64
          path: target/server
      - run: grep -E '^(build|pytest)==' tests/requirements.txt | xargs python -m pip install --quiet
      - name: Build the packages
        run: |
          scripts/dist-sdks
          tar -C target/dist --remove-files -czf "target/dist/fabriq-$VERSION-go.tar.gz" go
      - name: Try the packages
        env:
          FABRIQ_BIN: target/server/bin/fabriq
          PYTHONPATH: tests/common:tests/sdk
        run: |
          tar -C target/server --strip-components=1 -xf target/server/*.tar.gz
          python tests/release/smoke_sdks.py target/dist/*
      - uses: actions/upload-artifact@v7
        with:
          name: packages-sdks
          path: target/dist/
          if-no-files-found: error

  image:
    needs: server
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: packages-${{ matrix.arch }}
          path: target/dist
      - run: docker build --file deploy/Containerfile --tag "fabriq:$ARCH" .
      - name: Try the image
        run: |
          docker run --detach --name dev --network none --env XDG_DATA_HOME=/var/lib/fabriq "fabriq:$ARCH" fabriq dev
          trap 'docker logs dev; docker rm --force dev' EXIT
          timeout 120 sh -c 'until docker exec dev test -e /var/lib/fabriq/fabriq/dev/dev.json; do sleep 1; done'
          docker exec dev fabriq queue create orders
          docker exec dev fabriq push orders paid
          [ "$(docker exec dev fabriq pop orders --wait 60s)" = paid ]
          docker exec dev geo-bridge --version
      - run: docker save --output "$ARCH.tar" "fabriq:$ARCH"
      - uses: actions/upload-artifact@v7
        with:
          name: image-${{ matrix.arch }}
          path: ${{ matrix.arch }}.tar
          if-no-files-found: error

  manifest:
    needs: [check, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions: {}
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: image-*
          merge-multiple: true
      - name: Join the images
        run: |
          buildah manifest create fabriq
          for arch in amd64 arm64; do
            skopeo copy "docker-archive:$arch.tar" "oci:$arch"
            buildah manifest add fabriq "oci:$arch"
          done
          archive=oci-archive:fabriq-$VERSION-image.oci.tar:$VERSION
          buildah manifest push --all --format oci fabriq "$archive"
          skopeo inspect --raw "$archive" | jq -e '[.manifests[].platform.architecture] == ["amd64", "arm64"]'
      # The release takes every artifact named packages-*.
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ vars.IMAGE_REGISTRY && 'for-registry' || 'packages-image' }}
          path: fabriq-*.oci.tar
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [check, try-server, sdks, manifest]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: packages-*
          merge-multiple: true
      - name: Make the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
          VERSION: ${{ needs.check.outputs.version }}
        run: |
          sha256sum -- fabriq* >SHA256SUMS
          flags=(--verify-tag --title "fabriq $VERSION" --notes "CHANGELOG.md has the changes, and how to upgrade.")
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "v$VERSION" "${flags[@]}" SHA256SUMS fabriq*

  # After the release, which can be made only once, so that another run never replaces a published image.
  push-image:
    if: vars.IMAGE_REGISTRY
    needs: [check, release]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions: {}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: for-registry
      - name: Push the image
        env:
          IMAGE_REGISTRY: ${{ vars.IMAGE_REGISTRY }}
          IMAGE_NAME: ${{ vars.IMAGE_NAME }}
          IMAGE_USER: ${{ vars.IMAGE_USER }}
          IMAGE_PASSWORD: ${{ secrets.IMAGE_PASSWORD }}
          REGISTRY_AUTH_FILE: ${{ runner.temp }}/auth.json
          VERSION: ${{ needs.check.outputs.version }}
        run: |
          printenv IMAGE_PASSWORD | skopeo login --username "$IMAGE_USER" --password-stdin "$IMAGE_REGISTRY"
          skopeo copy --all "oci-archive:fabriq-$VERSION-image.oci.tar" "docker://$IMAGE_REGISTRY/$IMAGE_NAME:$VERSION"
