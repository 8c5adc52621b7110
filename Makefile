# Always the whole workspace: a narrower build would choose other features and compile the dependencies again.
CARGO_FLAGS = --workspace --locked
MAP = npm --prefix geo-bridge/map
CONSOLE = npm --prefix fabriq-server/console
# The suites in other languages, each with a script `tests/NAME/run`.
SUITES = sqs clients deploy release cassandra
NPM_FLAGS = --ignore-scripts --no-audit --no-fund

.PHONY: build dist demo test lint bench figures simulate long-test fuzz

build:
	@scripts/setup
	cargo build $(CARGO_FLAGS) --release

dist: build
	@scripts/setup dist
	scripts/dist

demo: build
	target/release/fabriq-bench demo $(if $(FOR),--for $(FOR))

bench: build
	@scripts/setup bench
	target/release/fabriq-bench compare --json target/compare.json --charts target/charts

figures: build
	@scripts/setup bench
	target/release/fabriq-bench

simulate: build
	target/release/fabriq-sim run --seeds 10000

test: export FABRIQ_BIN = $(CURDIR)/target/$(if $(PROFILE),release,debug)/fabriq
test:
	@scripts/setup test
	$(MAP) ci $(NPM_FLAGS)
	$(CONSOLE) ci $(NPM_FLAGS)
	cargo build $(CARGO_FLAGS) $(PROFILE) --all-targets
	cargo test $(CARGO_FLAGS) $(PROFILE)
	$(CONSOLE) test
	set -e; for suite in $(SUITES); do tests/$$suite/run test; done

long-test:
	FABRIQ_LONG=1 $(MAKE) test PROFILE=--release

lint:
	@scripts/setup lint
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/src/*.rs
	cargo clippy $(CARGO_FLAGS) --all-targets -- --deny warnings
	RUSTDOCFLAGS='--deny warnings' cargo doc $(CARGO_FLAGS) --no-deps --lib
	$(MAP) ci $(NPM_FLAGS)
	$(MAP) run lint
	$(CONSOLE) ci $(NPM_FLAGS)
	$(CONSOLE) run lint
	set -e; for suite in $(SUITES); do tests/$$suite/run lint; done
	bench/peers/run lint
	tests/common/run lint
	shellcheck -x bench/peers/run scripts/setup scripts/rocksdb scripts/dist tests/*/run tests/common/suite.sh .ci/run \
		$(addprefix deploy/debian/,postinst prerm postrm)

# Needs a nightly toolchain and cargo-fuzz. It starts from the golden records.
fuzz:
	mkdir -p fuzz/corpus/decoders
	while read -r bytes _; do \
		echo "$$bytes" | tr a-f A-F | basenc --base16 --decode > "fuzz/corpus/decoders/$$(echo "$$bytes" | cut -c1-2)"; \
	done < fabriq-server/core/src/formats.golden
	cargo +nightly fuzz run decoders -- -max_total_time=$(or $(SECONDS),600)
