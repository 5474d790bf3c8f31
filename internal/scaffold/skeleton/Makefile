# `make release VERSION=1.2.0` writes to dist/ what `sbx plugin install` downloads:
# a static program for each platform, in an archive, and their checksums.

PROGRAM    = sbx-plugin-skeleton
PLATFORMS  = linux_amd64 linux_arm64 darwin_amd64 darwin_arm64
BUILDFLAGS = -trimpath
VERSION    = $(shell git describe --tags --exact-match 2>/dev/null)
NUMBER     = $(VERSION:v%=%)
SHA256SUM  = $(shell command -v sha256sum || echo shasum -a 256)

.PHONY: release sdk
release:
	@test -n "$(NUMBER)" || { echo "Tag this commit, or run: make release VERSION=1.2.0" >&2; exit 1; }
	@if ls dist/$(PROGRAM)_$(NUMBER)_* 2>/dev/null; then echo "dist/ has $(NUMBER) already, and a release must never change." >&2; exit 1; fi
	rm -rf .build
	for platform in $(PLATFORMS); do \
	  CGO_ENABLED=0 GOOS=$${platform%_*} GOARCH=$${platform#*_} \
	    go build $(BUILDFLAGS) -ldflags "-s -w -X main.version=$(NUMBER)" -o .build/$(PROGRAM) . && \
	  tar -C .build -czf .build/$(PROGRAM)_$(NUMBER)_$$platform.tar.gz $(PROGRAM) || exit 1; \
	done
	mkdir -p dist && mv .build/*.tar.gz dist && rm -r .build
	cd dist && $(SHA256SUM) *.tar.gz >checksums.txt

# `go get` and `go mod tidy` ignore go.work, and the SDK's module is not published.
# `make sdk` has Go download the commit that go.mod requires from the checkout.
SDK = github.com/sbx-provisioner/sbx

sdk:
	checkout=$$(go list -m -f '{{.Replace.Dir}}' $(SDK)) && \
	GOWORK=off GOPRIVATE=$(SDK) GONOPROXY=$(SDK) GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.$$checkout.insteadOf" GIT_CONFIG_VALUE_0=https://$(SDK) \
	  go mod download $(SDK)
