//go:build linux

package main

import (
	"bytes"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"
)

// serveOverTLS writes the server's certificate to a file.
func serveOverTLS(dir, certificate string) (*httptest.Server, error) {
	server := httptest.NewTLSServer(http.FileServer(http.Dir(dir)))
	return server, os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644)
}

func serveFiles(ts *testscript.TestScript, args []string) {
	certificate := filepath.Join(ts.Getenv("HOME"), "server.pem")
	server, err := serveOverTLS(ts.MkAbs(args[1]), certificate)
	ts.Defer(server.Close)
	ts.Check(err)
	ts.Setenv(args[0], server.URL)
	ts.Setenv("SSL_CERT_FILE", certificate)
}

// The author's side is only what the scaffold's README says. The SDK's module is not
// published, so the proxy serves that too, from a repository of its own.
func TestScaffoldIsReleasedAndInstalled(t *testing.T) {
	r := newReader(t)
	top, path := r.dir, "example.com/"+strings.ToLower(rand.Text())+"/sbx-plugin-shed"
	checkout, err := filepath.Abs("../..")
	r.must(err)
	proxy := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(top, "proxy"))))
	defer proxy.Close()
	downloads, err := serveOverTLS(filepath.Join(top, "clone/dist"), filepath.Join(top, "server.pem"))
	r.must(err)
	defer downloads.Close()
	r.env = append(r.env, "GOPROXY="+proxy.URL, "GOSUMDB=off", "SSL_CERT_FILE="+filepath.Join(top, "server.pem"), "CHECKOUT="+checkout, "MODULE="+path,
		"GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.com")

	// Without -trimpath, the build reuses what has been compiled for the other tests.
	r.console(`$ mkdir sbx && cd "$CHECKOUT" && cp -r go.mod go.sum sdk conformance ~/sbx
$ git -C sbx init -q && git -C sbx add . && git -C sbx commit -qm "$MODULE"
$ sbx plugin new shed --module "$MODULE" --sdk sbx
$ cd sbx-plugin-shed
$ export GOPROXY="file://$GOMODCACHE/cache/download" && export GOMODCACHE=~/modules && make sdk && GOPROXY=off GOWORK=off go mod download github.com/sbx-provisioner/sbx
$ git init -q && git add . && git commit -qm first && git tag v1.2.0 && git clone -q . ../clone
$ cd ../clone`)
	mod, err := modfile.Parse("go.mod", []byte(r.read(filepath.Join(r.dir, "go.mod"))), nil)
	r.must(err)
	sdk := mod.Require[slices.IndexFunc(mod.Require, func(q *modfile.Require) bool { return !q.Indirect })].Mod
	r.publish(filepath.Join(top, "proxy"), sdk, filepath.Join(top, "sbx"))
	r.publish(filepath.Join(top, "proxy"), module.Version{Path: path, Version: "v1.2.0"}, r.dir)
	r.console(fmt.Sprintf(`$ CGO_ENABLED=1 make release BUILDFLAGS= PLATFORMS=linux_%s
$ make release 2>&1 | cat
dist/ has 1.2.0 already`, runtime.GOARCH))

	enter := func(name, source string) {
		r.dir = filepath.Join(top, name)
		r.must(os.Mkdir(r.dir, 0o700))
		r.env = append(r.env, "SBX_HOME="+filepath.Join(top, name+"-home"))
		env := slices.Clone(r.env)
		t.Cleanup(func() { r.must(destroyAll(top, env)) })
		r.write("sbx.hcl", fmt.Sprintf(`
backend "shed" {
  source  = %q
  version = "~> 1.0"
}
policy "open" {
  level = "full"
  network { mode = "open" }
}
sandbox "demo" {
  backend = "shed"
  policy  = policy.open
}`, source))
	}
	for name, source := range map[string]string{"from-module": path, "from-archive": downloads.URL} {
		enter(name, source)
		r.console(`$ sbx apply --auto-approve
Error: Plugin "shed" needs to be installed
$ CGO_ENABLED=1 sbx plugin install --auto-approve
source: ` + source + `
Installed shed 1.2.0.
$ go version -m "$SBX_HOME"/installed/*/sbx-plugin-shed
CGO_ENABLED=0
$ sbx apply --auto-approve
$ sbx exec demo -- sh -c 'echo "Hello from $SBX_SANDBOX"'
Hello from demo
$ sbx plan --detailed-exitcode
$ sbx plugin test shed --run ^plugin/
0 failed
$ sbx destroy --auto-approve`)
	}

	enter("changed-archive", downloads.URL)
	r.console(`$ cp ../from-archive/sbx.lock.hcl . && cd ../clone/dist && for f in *.tar.gz; do echo >>$f; done && sha256sum *.tar.gz >checksums.txt
$ sbx plugin install --auto-approve
Error: Cannot install plugin shed 1.2.0
It has been changed since it was released
$ test -z "$(ls "$SBX_HOME/installed")" && cmp sbx.lock.hcl ../from-archive/sbx.lock.hcl`)
	enter("changed-module", path)
	r.console(`$ sed 's|"h1:.*"|"h1:` + strings.Repeat("A", 43) + `="|' ../from-module/sbx.lock.hcl >sbx.lock.hcl
$ sbx plugin install --auto-approve
Error: Cannot install plugin shed 1.2.0
It has been changed since it was released`)
}

func (r *reader) must(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

// publish gives a proxy's folder a repository's HEAD. The module cache is the machine's,
// so that the dependencies are there, and that version is removed from it afterwards.
func (r *reader) publish(proxy string, version module.Version, repository string) {
	var zipped bytes.Buffer
	dir := filepath.Join(proxy, version.Path, "@v")
	r.must(errors.Join(modzip.CreateFromVCS(&zipped, version, repository, "HEAD", ""), os.MkdirAll(dir, 0o700)))
	for name, content := range map[string]string{
		"list":                    version.Version + "\n",
		version.Version + ".info": fmt.Sprintf(`{"Version":%q}`, version.Version),
		version.Version + ".mod":  r.read(filepath.Join(repository, "go.mod")),
		version.Version + ".zip":  zipped.String(),
	} {
		r.must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	output, err := exec.Command("go", "env", "GOMODCACHE").Output()
	r.must(err)
	r.Cleanup(func() {
		cache := strings.TrimSpace(string(output))
		made, _ := filepath.Glob(filepath.Join(cache, "cache/download", version.Path, "@v", version.Version+".*"))
		made = append(made, filepath.Join(cache, version.String()))
		if own, ok := strings.CutSuffix(version.Path, "/sbx-plugin-shed"); ok {
			made = []string{filepath.Join(cache, own), filepath.Join(cache, "cache/download", own)}
		}
		for _, path := range made {
			if err := removeAll(path); err != nil && !errors.Is(err, os.ErrNotExist) {
				r.Error(err)
			}
		}
	})
}
