# Always the whole workspace: a narrower build would choose other features and compile the dependencies again.
CARGO_FLAGS = --workspace --locked
# The suites in other languages, each with a script `tests/NAME/run`.
SUITES = sdk safety sqs cassandra clients kafka flink deploy release

.PHONY: build dist demo test lint bench bench-sdks figures simulate long-test fuzz
.PHONY: system-packages compile test-rust test-console lint-rust lint-shell lint-web lint-peers lint-bench-sdks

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

bench-sdks: build
	@scripts/setup bench
	bench/sdks/run --json target/sdks.json

figures: build
	@scripts/setup bench
	target/release/fabriq-bench

simulate: build
	target/release/fabriq-sim run --seeds 10000

# Downloads run beside the compiler, and no test does.
test:
	@scripts/setup test
	@scripts/stages compile setup-common $(SUITES:%=setup-%)
	@scripts/stages test-rust test-console $(SUITES:%=test-%)

long-test:
	FABRIQ_LONG=1 $(MAKE) test PROFILE=--release

lint:
	@scripts/setup lint
	@scripts/stages lint-rust lint-shell lint-common lint-web $(SUITES:%=lint-%) lint-peers lint-bench-sdks

# The stages of `test` and `lint`. Each can be made by itself, once those before it have been.

system-packages:
	scripts/setup lint
	scripts/setup test

compile:
	cargo build $(CARGO_FLAGS) $(PROFILE) --all-targets
	cargo test $(CARGO_FLAGS) $(PROFILE) --no-run

setup-%:
	tests/$*/run setup

test-%: export FABRIQ_BIN = $(CURDIR)/target/$(if $(PROFILE),release,debug)/fabriq
test-%:
	tests/$*/run test

test-rust:
	cargo test $(CARGO_FLAGS) $(PROFILE)

test-console:
	npm --prefix fabriq-server/console test

lint-%:
	tests/$*/run lint

lint-rust:
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/src/*.rs
	cargo clippy $(CARGO_FLAGS) --all-targets -- --deny warnings
	RUSTDOCFLAGS='--deny warnings' cargo doc $(CARGO_FLAGS) --no-deps --lib

lint-shell:
	shellcheck -x .ci/run bench/peers/run bench/sdks/run tests/*/run tests/common/suite.sh \
		$(addprefix scripts/,dist dist-sdks openapi rocksdb setup stages) $(addprefix deploy/debian/,postinst prerm postrm)

lint-web: setup-common
	npm --prefix geo-bridge/map run lint
	npm --prefix fabriq-server/console run lint

lint-peers:
	bench/peers/run lint

lint-bench-sdks:
	bench/sdks/run lint

# The flags are those that tell libFuzzer what an input has covered. Naming the target keeps them from the build scripts.
fuzz: HOST = $(shell rustc --print host-tuple)
fuzz: export RUSTFLAGS = --cfg fuzzing -Cdebug-assertions -Cpasses=sancov-module \
	$(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
fuzz:
	mkdir -p fuzz/corpus/decoders fuzz/corpus/kafka fuzz/artifacts
	while read -r bytes _; do \
		echo "$$bytes" | tr a-f A-F | basenc --base16 --decode > "fuzz/corpus/decoders/$$(echo "$$bytes" | cut -c1-2)"; \
	done < fabriq-server/core/src/formats.golden
	cp Cargo.lock fuzz/
	cargo build --manifest-path fuzz/Cargo.toml --target $(HOST)
	printf '%s\n' decoders kafka | xargs -P2 -I@ env fuzz/target/$(HOST)/debug/@ fuzz/corpus/@ -artifact_prefix=fuzz/artifacts/ \
		-max_total_time=$(or $(SECONDS),600) -rss_limit_mb=1024 -timeout=10 -print_final_stats=1
