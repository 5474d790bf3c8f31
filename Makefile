# Development tools are pinned here, outside go.mod, and built on first use.
TOOLS         := $(CURDIR)/.cache/tools
BUF           := $(TOOLS)/buf-v1.75.0
GOLANGCI_LINT := $(TOOLS)/golangci-lint-v2.12.2
PROTOC_GO     := $(TOOLS)/protoc-gen-go-v1.36.12
PROTOC_GRPC   := $(TOOLS)/protoc-gen-go-grpc-v1.6.2
CONNECT_GO    := $(TOOLS)/protoc-gen-connect-go-v1.21.1
APIDIFF       := $(TOOLS)/apidiff-v0.0.0-20261211212107-2c960c75c82f

$(BUF):           PACKAGE := github.com/bufbuild/buf/cmd/buf
$(GOLANGCI_LINT): PACKAGE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(PROTOC_GO):     PACKAGE := google.golang.org/protobuf/cmd/protoc-gen-go
$(PROTOC_GRPC):   PACKAGE := google.golang.org/grpc/cmd/protoc-gen-go-grpc
$(CONNECT_GO):    PACKAGE := connectrpc.com/connect/cmd/protoc-gen-connect-go
$(APIDIFF):       PACKAGE := golang.org/x/exp/cmd/apidiff

# sbx has no C in it, and a static build starts faster.
export CGO_ENABLED ?= 0

# The default cache is shared between checkouts, and replays findings in files that are gone.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/.cache/golangci-lint

export SBX_TEST_APIDIFF := $(APIDIFF)/apidiff

RIG := $(CURDIR)/.cache/rig

# The Kubernetes plugin is a module of its own, so that sbx does not carry client-go.
MODULES := . $(dir $(wildcard plugins/*/go.mod))
in_each_module = for module in $(MODULES); do (cd $$module && $(1)) || exit; done

.PHONY: build kubernetes rig quick cover race test compat tidy vet lint macos generate reference interop chaos bench dist dist-extras check-dist vm

build:
	go build -o bin/sbx ./cmd/sbx

# With no guest beside it, the plugin sends its whole self to each pod.
kubernetes:
	go -C plugins/kubernetes build -o $(CURDIR)/bin/sbx-plugin-kubernetes .
	GOOS=linux go build -ldflags='-s -w' -o bin/sbx-guest-linux-$$(go env GOARCH) ./cmd/sbx-guest

# Built, since go run passes on neither SIGTERM nor the exit code.
rig:
	go build -o $(RIG) ./internal/rig/cmd/rig

# The race detector needs cgo, and by default sleeps for a second as each process exits.
RACE_TEST := CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race

# A test that is slow, or needs root or an engine, skips itself under -short.
QUICK := ./...
quick:
	SBX_TEST_STRICT= $(RACE_TEST) -short $(QUICK)

# The least percentage of the engine's statements that its own tests must run.
ENGINE_COVERAGE := 80

cover:
	mkdir -p .cache
	$(RACE_TEST) -coverprofile=.cache/engine.cover \
		-coverpkg=$$(go list ./internal/engine/... | grep -v /enginetest | paste -s -d , -) ./internal/engine/...
	@go tool cover -func=.cache/engine.cover | awk -v least=$(ENGINE_COVERAGE) '/^total:/ { total = $$NF + 0 } \
		END { printf "The tests of the engine cover %.1f%% of it, and must cover %d%%.\n", total, least; exit total < least }'

# Both, with the engine's tests only once.
race: QUICK = $$(go list ./... | grep -v /internal/engine)
race: quick cover

# A cached result says nothing about today's engines, and records no skip.
# The modules run together, since a test of pods mostly waits.
test: rig $(APIDIFF)
	printf '%s\n' $(MODULES) | $(RIG) -- xargs -P 2 -I MODULE go -C MODULE test -count=1 -timeout=40m ./...

# The part of make test that checks today's sbx against each release.
compat: rig $(APIDIFF)
	$(RIG) -only docker,postgres -- go test -count=1 ./internal/compat

tidy:
	$(call in_each_module,go mod tidy -diff)

vet:
	$(call in_each_module,go vet ./...)

lint: $(GOLANGCI_LINT)
	$(call in_each_module,$(GOLANGCI_LINT)/golangci-lint run ./... && go vet ./...)

macos:
	GOOS=darwin GOARCH=arm64 go vet ./...
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/sbx

generate: $(BUF) $(PROTOC_GO) $(PROTOC_GRPC) $(CONNECT_GO)
	export PATH="$(BUF):$(PROTOC_GO):$(PROTOC_GRPC):$(CONNECT_GO):$$PATH" && \
	for module in sdk/proto plugins/e2b/internal/envd; do (cd $$module && buf lint && buf generate) || exit; done

reference:
	go test ./internal/cli -run TestReferenceIsCurrent -update

# Other people's programs against ours: E2B's client and the stand-in, a plugin in JavaScript, the MCP client, OpenSSH, a desktop, and Compose.
interop: build rig
	for peer in e2b plugin mcp agent; do (cd interop/$$peer && npm ci) || exit; done
	go run ./plugins/e2b/internal/e2btest/cmd/e2btest node --test --test-timeout=120000 interop/e2b/client.test.js
	go build -o bin/sbx-guest ./cmd/sbx-guest
	PATH="$(CURDIR)/bin:$$PATH" bin/sbx plugin test interop/plugin/sbx-plugin-js --run '^(plugin|lifecycle|owner|capability)/|cut'
	SBX_TEST_STRICT=1 $(RIG) -only docker -- go test -v -count=1 -tags interop ./interop/mcp ./interop/compose
	SBX_TEST_STRICT=1 $(RIG) -only docker -- go test -v -count=1 -timeout=20m -tags interop ./interop/agent
	SBX_TEST_STRICT=1 SBX_TEST_MATRIX=1 go test -v -count=1 -timeout=20m -run Backend ./sdk/remote
	interop/desktop/mirror.sh .cache/desktop examples/desktop/Dockerfile
	SBX_TEST_STRICT=1 $(RIG) -only docker -- go test -v -count=1 -tags interop ./interop/desktop

# SEED=N chooses other moments.
chaos: rig
	SBX_TEST_MATRIX=1 $(RIG) -only docker,postgres -- go test -count=1 -timeout=0 -parallel=4 -v ./internal/chaos -chaos.seed=$(or $(SEED),1) -chaos.localproc=1000 -chaos.docker=200 -chaos.engine=50 -chaos.sequences=2000

# ROWS is a pattern for the rows to run, and RUNS overrides how often: make bench ROWS=plan RUNS=10
bench: build rig
	go build -o bin/sbx-plugin-idle ./bench/idle
	go build -o bin/bench ./bench
	$(RIG) -only docker -- bin/bench -run '$(ROWS)' -runs $(or $(RUNS),0)

# CHECKS names some of those in .ci/vm-checks: make vm CHECKS="fix package"
vm:
	rm -rf .cache/vm && mkdir -p .cache/vm && cp -r packaging .cache/vm
	go build -o .cache/vm/sbx ./cmd/sbx
	go test -c -o .cache/vm/localproc.test ./plugins/localproc
	.ci/vm .cache/vm $(CHECKS)

dist:
	@command -v goreleaser >/dev/null || { echo "make dist needs GoReleaser 2 on PATH: see https://goreleaser.com" >&2; exit 1; }
	goreleaser release --snapshot --clean

# What each archive has beside the programs. GoReleaser asks for it.
dist-extras:
	rm -rf .cache/dist && mkdir -p .cache/dist/completions
	for arch in amd64 arm64; do \
		GOOS=linux GOARCH=$$arch go build -trimpath -ldflags='-s -w' -o .cache/dist/sbx-guest-linux-$$arch ./cmd/sbx-guest || exit; done
	for shell in bash zsh fish; do go run -trimpath ./cmd/sbx completion $$shell >.cache/dist/completions/sbx.$$shell || exit; done

check-dist: dist rig
	OUTSIDE=$$(readlink /proc/self/ns/mnt) IMAGE=sbx.test/busybox $(RIG) -only docker -- .ci/check-dist

$(TOOLS)/%:
	GOBIN=$@.new go install $(PACKAGE)@v$(lastword $(subst -v, ,$*))
	mv $@.new $@
