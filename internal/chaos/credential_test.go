//go:build linux

package chaos

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// keyFor is the credential's value, as the configuration makes it of var.word.
func keyFor(word string) string { return "chaos-" + word + "-credential" }

// useCredential gives the sandbox a credential for a TLS server, which notes each key that it gets.
func (w *world) useCredential() {
	w.keys = make(chan string, 1)
	w.server = httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { w.keys <- r.Header.Get("X-Api-Key") }))
	w.t.Cleanup(w.server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.server.Certificate().Raw})
	w.check(os.WriteFile(filepath.Join(w.project, "ca.pem"), authority, 0o600))
	w.env = append(w.env, "SBX_VAR_mode=allowlist", fmt.Sprintf("SBX_VAR_servers=[%q]", w.server.Listener.Addr()))
}

// execAsIs runs a line with a value that was never applied, so that the exec cannot give a gateway what it lacks.
func execAsIs(line string) []string {
	return []string{"exec", "box", "--var", "word=other", "-c", line}
}

// expectCredential sends the placeholder from inside the sandbox. Only the TLS client is outside, since the image has none.
func (w *world) expectCredential(word string) {
	w.t.Helper()
	placeholder, trusted, _ := strings.Cut(w.must(execAsIs(`echo $KEY; cat $SSL_CERT_FILE`)...), "\n")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(trusted))

	near, far := net.Pipe()
	relay := w.command(execAsIs(`exec busybox nc 127.0.0.1 ${HTTPS_PROXY##*:}`)...)
	relay.Stdin, relay.Stdout, relay.Stderr = far, far, os.Stderr
	w.check(relay.Start())
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: "gateway"}),
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return near, nil },
		TLSClientConfig: &tls.Config{RootCAs: roots},
	}}
	request, err := http.NewRequestWithContext(w.t.Context(), http.MethodGet, w.server.URL, nil)
	w.check(err)
	request.Header.Set("X-Api-Key", placeholder)
	response, err := client.Do(request)
	if err == nil {
		err = response.Body.Close()
	}
	_ = near.Close()
	_ = relay.Wait() // it fails if it had more to write
	w.check(err)
	if response.StatusCode != http.StatusOK {
		w.t.Fatalf("%s: a request with the placeholder got %s", w.doing, response.Status)
	}
	if got := <-w.keys; got != keyFor(word) {
		w.t.Fatalf("%s: the server got the key %q, want %q", w.doing, got, keyFor(word))
	}
	// State has the placeholder, which makes it the positive control.
	if found := w.filesWith(placeholder, keyFor("one"), keyFor("two")); len(found[0]) == 0 || len(found[1])+len(found[2]) > 0 {
		w.t.Fatalf("%s: the placeholder is in %q, and the values are in %q", w.doing, found[0], found[1:])
	}
}

// filesWith lists, for each text, the files of sbx and of the engine that have it.
func (w *world) filesWith(texts ...string) [][]string {
	roots := []string{w.project, w.home, w.temp}
	if w.engine != nil {
		info, err := w.engine.Info(w.t.Context())
		w.check(err)
		roots = append(roots, info.DockerRootDir)
	}
	found := make([][]string, len(texts))
	for _, root := range roots {
		w.check(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil && path == root {
				return err
			}
			if err == nil && entry.Type().IsRegular() {
				content, _ := os.ReadFile(path) // it may have been removed
				for i, text := range texts {
					if bytes.Contains(content, []byte(text)) {
						found[i] = append(found[i], path)
					}
				}
			}
			return nil
		}))
	}
	return found
}

// killGateway finds the gateway by the lock that it holds in this world's home. It reports whether there was one.
func (w *world) killGateway() bool {
	files, _ := filepath.Glob(filepath.Join(w.home, "gateway", "*", "*")) // the pattern is valid
	for _, file := range files {
		if pid, held, _ := hostfs.LockHolder(file); held && pid > 0 {
			return killIf(pid, func() bool { now, held, _ := hostfs.LockHolder(file); return held && now == pid })
		}
	}
	return false
}

// killIf kills a process if still is true once its pid can no longer be reused.
func killIf(pid int, still func() bool) bool {
	handle, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(handle) //nolint:errcheck // nothing was written
	return still() && unix.PidfdSendSignal(handle, unix.SIGKILL, nil, 0) == nil
}
