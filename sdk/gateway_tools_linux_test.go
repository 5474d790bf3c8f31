package sdk_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

// resolveAllTo answers every query within the process.
func resolveAllTo(address string) *net.Resolver {
	answer := func(conn net.Conn) {
		defer conn.Close()
		packet := make([]byte, 4096)
		n, _ := conn.Read(packet) // a pipe hands over one write
		var m dnsmessage.Message
		if n < 2 || m.Unpack(packet[2:n]) != nil {
			return
		}
		m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
			}}
		}
		packed, _ := m.Pack()
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answer(server)
		return client, nil
	}}
}

func zipOf(t *testing.T, files map[string]string) string {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, content := range files {
		must(io.WriteString(must(w.Create(name))(t), content))(t)
	}
	check(t, w.Close())
	return archive.String()
}

func tarballOf(t *testing.T, files map[string]string) string {
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressed)
	for name, content := range files {
		check(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		must(io.WriteString(w, content))(t)
	}
	check(t, w.Close())
	check(t, compressed.Close())
	return archive.String()
}

const payload = "fetched-through-the-gateway"

// registry serves one package for each tool, and the git repositories in dir.
func registry(t *testing.T, dir string) http.Handler {
	const wheel = "demo-1.0-py3-none-any.whl"
	files := map[string]string{
		"/file":         payload,
		"/simple/demo/": `<a href="/` + wheel + `">` + wheel + `</a>`,
		"/" + wheel: zipOf(t, map[string]string{
			"demo.py":                     payload,
			"demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
			"demo-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"demo-1.0.dist-info/RECORD":   "",
		}),
		"/demo.tgz":                        tarballOf(t, map[string]string{"package/package.json": `{"name":"demo","version":"1.0.0"}`, "package/data": payload}),
		"/example.com/demo/@v/v1.0.0.info": `{"Version":"v1.0.0"}`,
		"/example.com/demo/@v/v1.0.0.mod":  "module example.com/demo\n",
		"/example.com/demo/@v/v1.0.0.zip":  zipOf(t, map[string]string{"example.com/demo@v1.0.0/data": payload}),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch content, found := files[r.URL.Path]; {
		case found:
			fmt.Fprint(w, content)
		case r.URL.Path == "/demo":
			scheme := map[bool]string{true: "http", false: "https"}[r.TLS == nil]
			fmt.Fprintf(w, `{"name":"demo","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"demo","version":"1.0.0","dist":{"tarball":"%s://%s/demo.tgz"}}}}`, scheme, r.Host)
		default:
			http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
		}
	})
}

func TestToolsWorkThroughTheGateway(t *testing.T) {
	for _, tool := range []struct {
		name string
		// locate prints the program, and the folder that it needs.
		locate, prepare, fetch string
	}{
		{name: "curl", fetch: `$TOOL -sS --fail-with-body $URL/file`},
		{name: "curl by SOCKS", locate: "command -v curl", fetch: `$TOOL -sS -x socks5h://` + proxyAddress + ` $URL/file`},
		{
			name: "git",
			prepare: `git init -q work && echo ` + payload + ` >work/data && git -C work add data &&
				git -C work -c user.name=test -c user.email=test@example.com commit -qm data &&
				git clone -q --bare work demo.git && git -C demo.git update-server-info`,
			fetch: `$TOOL clone -q $URL/demo.git && cat demo/data`,
		},
		{
			name: "pip", locate: `python3 -c 'import pip, sys; print(sys.executable, sys.prefix)'`,
			fetch: `$TOOL -m pip install --isolated -q --retries 0 --disable-pip-version-check --no-cache-dir --cert $SSL_CERT_FILE \
				$(test ${URL%%:*} = http && echo --trusted-host ${URL#*//}) -i $URL/simple -t . demo && cat demo.py`,
		},
		{
			name: "npm", locate: `echo $(command -v npm) $(node -p 'path.resolve(process.execPath, "../..")')`,
			fetch: `PATH=${TOOL%/*}:$PATH $TOOL install --no-audit --no-update-notifier --fetch-retries 0 --cache cache --prefix . --registry $URL demo && cat node_modules/demo/data`,
		},
		{
			name: "go", locate: `root=$(go env GOROOT) && echo $root/bin/go $root`,
			fetch: `GOPROXY=$URL GOSUMDB=off GOFLAGS=-modcacherw GOMODCACHE=$PWD/mod $TOOL mod download example.com/demo@v1.0.0 && cat mod/example.com/demo@v1.0.0/data`,
		},
	} {
		t.Run(tool.name, func(t *testing.T) {
			if tool.locate == "" {
				tool.locate = "command -v " + tool.name
			}
			located, err := exec.Command("sh", "-c", tool.locate).Output()
			paths := strings.Fields(string(located))
			if err != nil || len(paths) == 0 {
				rig.Skip(t, tool.name+" through the gateway", "it is not installed")
			}
			served := t.TempDir()
			prepare := exec.Command("sh", "-c", tool.prepare)
			prepare.Dir, prepare.Env = served, []string{"PATH=" + os.Getenv("PATH")}
			if output, err := prepare.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			g := newGated(t, paths...)
			for scheme, start := range map[string]func(*httptest.Server){"http": (*httptest.Server).Start, "https": (*httptest.Server).StartTLS} {
				server := &httptest.Server{Listener: listenOutside(t), Config: &http.Server{Handler: registry(t, served)}, EnableHTTP2: scheme == "https"}
				start(server)
				defer server.Close()
				env := map[string]string{"TOOL": paths[0]}
				for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"} {
					env[name] = filepath.Join(g.info.WorkspacePath, "ca.pem")
				}
				var certificate []byte
				if scheme == "https" {
					certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
				}
				g.exec(sdk.ExecRequest{Line: "cat >ca.pem", Stdin: bytes.NewReader(certificate)})

				// Go sends no loopback address to a proxy, so these are names.
				for host, allowed := range map[string]bool{"packages.example.com": true, "packages.example.org": false} {
					target := fmt.Sprintf("%s:%d", host, server.Listener.Addr().(*net.TCPAddr).Port)
					env["URL"] = scheme + "://" + target
					code, output := g.exec(sdk.ExecRequest{Line: `cd "$(mktemp -d)" && ` + tool.fetch, Env: env})
					if (code == 0) != allowed || strings.Contains(output, payload) != allowed {
						t.Errorf("%s: exit %d: %s", env["URL"], code, output)
					}
					if refusals := must(g.Refusals(t.Context(), g.ref))(t); !allowed && (refusals == nil || refusals[len(refusals)-1].Target != target) {
						t.Errorf("%s: the refusals are %+v", env["URL"], refusals)
					}
				}
			}
		})
	}
}
