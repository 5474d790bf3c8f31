# Development tools are pinned here, outside go.mod, and built on first use.
TOOLS         := $(CURDIR)/.cache/tools
BUF           := $(TOOLS)/buf-v1.75.0
GOLANGCI_LINT := $(TOOLS)/golangci-lint-v2.15.0
PROTOC_GO     := $(TOOLS)/protoc-gen-go-v1.36.12
PROTOC_GRPC   := $(TOOLS)/protoc-gen-go-grpc-v1.6.2
CONNECT_GO    := $(TOOLS)/protoc-gen-connect-go-v1.21.1

$(BUF):           PACKAGE := github.com/bufbuild/buf/cmd/buf
$(GOLANGCI_LINT): PACKAGE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(PROTOC_GO):     PACKAGE := google.golang.org/protobuf/cmd/protoc-gen-go
$(PROTOC_GRPC):   PACKAGE := google.golang.org/grpc/cmd/protoc-gen-go-grpc
$(CONNECT_GO):    PACKAGE := connectrpc.com/connect/cmd/protoc-gen-connect-go

# sbx has no C in it, and a static build starts faster.
export CGO_ENABLED ?= 0

RIG := $(CURDIR)/.cache/rig

# The Kubernetes plugin is a module of its own, so that sbx does not carry client-go.
MODULES := . $(dir $(wildcard plugins/*/go.mod))
in_each_module = for module in $(MODULES); do (cd $$module && $(1)) || exit; done

.PHONY: build kubernetes rig test tidy vet lint macos generators generate interop chaos bench

build:
	go build -o bin/sbx ./cmd/sbx

kubernetes:
	go -C plugins/kubernetes build -o $(CURDIR)/bin/sbx-plugin-kubernetes .

# Built, since go run passes on neither SIGTERM nor the exit code.
rig:
	go build -o $(RIG) ./internal/rig/cmd/rig

# A cached result says nothing about today's engines, and records no skip.
# The modules run together, since a test of pods mostly waits.
test: rig
	printf '%s\n' $(MODULES) | $(RIG) -- xargs -P 2 -I MODULE go -C MODULE test -count=1 -timeout=15m ./...

tidy:
	$(call in_each_module,go mod tidy -diff)

vet:
	$(call in_each_module,go vet ./...)

lint: $(GOLANGCI_LINT)
	$(call in_each_module,$(GOLANGCI_LINT)/golangci-lint run ./... && go vet ./...)

macos:
	GOOS=darwin GOARCH=arm64 go vet ./...
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/sbx

generators: $(BUF) $(PROTOC_GO) $(PROTOC_GRPC) $(CONNECT_GO)

generate: generators
	export PATH="$(BUF):$(PROTOC_GO):$(PROTOC_GRPC):$(CONNECT_GO):$$PATH" && \
	for module in sdk/proto plugins/e2b/internal/envd; do (cd $$module && buf lint && buf generate) || exit; done

# E2B's own JavaScript client, against the stand-in that the plugin is tested with.
interop:
	cd interop/e2b && npm ci
	go run ./plugins/e2b/e2btest/cmd/e2btest node --test --test-timeout=120000 interop/e2b/client.test.js

# SEED=N chooses other moments.
chaos: rig
	$(RIG) -only docker,postgres -- go test -count=1 -timeout=0 -parallel=4 -v ./internal/chaos -chaos.seed=$(or $(SEED),1) -chaos.localproc=1000 -chaos.docker=200

# ROWS is a pattern for the rows to run, and RUNS overrides how often: make bench ROWS=plan RUNS=10
bench: build rig
	go build -o bin/ping ./bench/ping
	go build -o bin/bench ./bench
	$(RIG) -only docker -- bin/bench -sbx bin/sbx -ping bin/ping -run '$(ROWS)' -runs $(or $(RUNS),0)

$(TOOLS)/%:
	GOBIN=$@.new go install $(PACKAGE)@v$(lastword $(subst -v, ,$*))
	mv $@.new $@
