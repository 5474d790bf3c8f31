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

.PHONY: build rig test lint generate interop chaos bench

build:
	go build -o bin/sbx ./cmd/sbx

# Built, since go run passes on neither SIGTERM nor the exit code.
rig:
	go build -o $(RIG) ./internal/rig/cmd/rig

# A cached result says nothing about today's engines, and records no skip.
test: rig
	$(RIG) -- go test -count=1 -timeout=15m ./...

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT)/golangci-lint run ./...
	go vet ./...

generate: $(BUF) $(PROTOC_GO) $(PROTOC_GRPC) $(CONNECT_GO)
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
