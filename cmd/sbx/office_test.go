//go:build linux

package main

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

const officeSite = "site.example.com"

// inOffice runs its arguments with the office's resolver, which knows no name.
const inOffice = `#!/bin/sh
exec unshare --mount sh -ec 'mount --bind "$OFFICE/resolv.conf" /etc/resolv.conf; exec "$@"' sh "$@"
`

var offices atomic.Uint32

// office is a corporate network on loopback. Only its proxy, which is tinyproxy with a
// password, can resolve its one site, whose certificate is from an authority of its own.
func office(ts *testscript.TestScript, programs []string) {
	if os.Getuid() != 0 {
		rig.Skip(testOf(ts), "a corporate network", "needs root")
	}
	for _, program := range append(programs, "tinyproxy") {
		if _, err := os.Stat("/usr/bin/" + program); err != nil {
			rig.Skip(testOf(ts), "a corporate network", "an ordinary user cannot run "+program)
		}
	}
	// Ports 53, 80 and 443 are fixed, so each office has an address of its own.
	address := fmt.Sprintf("127.%d.%d.%d", 1+os.Getpid()>>8%254, os.Getpid()%256, offices.Add(1))
	dir := ts.MkAbs("office")
	ts.Check(os.MkdirAll(dir, 0o755))
	write := func(name, content string) { ts.Check(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755)) }
	listen := func(port string) net.Listener {
		listener, err := net.Listen("tcp", address+":"+port)
		ts.Check(err)
		ts.Defer(func() { _ = listener.Close() })
		return listener
	}

	authority, secure := officeCertificates(ts)
	write("ca.pem", authority)
	site := &http.Server{Handler: officeHandler(dir), ErrorLog: log.New(io.Discard, "", 0)}
	ts.Defer(func() { _ = site.Close() })
	go site.Serve(listen("80"))                           //nolint:errcheck // it ends with the script
	go site.Serve(tls.NewListener(listen("443"), secure)) //nolint:errcheck // it ends with the script
	go joinTo(tls.NewListener(listen("3129"), secure), address+":3128")
	knowNoName(ts, address+":53")

	write("resolv.conf", "nameserver "+address+"\n")
	write("hosts", address+" "+officeSite+"\n")
	write("in-office", inOffice)
	write("tinyproxy.conf", fmt.Sprintf("Listen %s\nPort 3128\nBasicAuth me open-sesame\nConnectPort 443\nLogLevel Connect\nLogFile %q\n", address, dir+"/proxy.log"))
	proxy := exec.Command(dir+"/in-office", "sh", "-ec", `mount --bind hosts /etc/hosts; exec /usr/bin/tinyproxy -d -c tinyproxy.conf`)
	proxy.Dir, proxy.Env = dir, []string{"OFFICE=" + dir, "PATH=" + os.Getenv("PATH")}
	ts.Check(proxy.Start())
	ts.Defer(func() {
		_ = proxy.Process.Kill()
		_ = proxy.Wait()
	})
	waitFor(ts, func() string { return "tinyproxy" }, func() bool {
		conn, err := net.Dial("tcp", address+":3128")
		return err == nil && conn.Close() == nil
	})
	ts.Setenv("OFFICE", dir)
	ts.Setenv("SITE", address)
	ts.Setenv("PROXY", address+":3128")
	ts.Setenv("TLS_PROXY", address+":3129")
	ts.Setenv("PATH", dir+":"+ts.Getenv("PATH"))
}

// officeHandler serves the git repositories in dir, and answers any other path with JSON. Paths
// that start with /private need the key that the file ../key has, and /private/echo repeats it.
func officeHandler(dir string) http.Handler {
	git := &cgi.Handler{Path: "/usr/bin/git", Args: []string{"-c", "safe.directory=*", "-c", "http.receivepack=true", "http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, _ := os.ReadFile(dir + "/../key") // most scripts have none
		_, password, _ := r.BasicAuth()
		switch given := cmp.Or(password, r.Header.Get("X-Api-Key")); {
		case strings.HasPrefix(r.URL.Path, "/private") && given+"\n" != string(key):
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/private/echo":
			fmt.Fprintln(w, "welcome,", given)
		case strings.Contains(r.URL.Path, ".git/"):
			git.ServeHTTP(w, r)
		default:
			fmt.Fprintf(w, `{"Version": "v1.0.0", "from": "the office%s"}`+"\n", r.Header.Get("Proxy-Authorization"))
		}
	})
}

// officeCertificates returns an authority in PEM, and what serves under it.
func officeCertificates(ts *testscript.TestScript) (string, *tls.Config) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ts.Check(err)
	issue := func(template, issuer *x509.Certificate) *x509.Certificate {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), key)
		ts.Check(err)
		issued, err := x509.ParseCertificate(der)
		ts.Check(err)
		return issued
	}
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "Office Root"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	root = issue(root, root)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw})), &tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			leaf := issue(&x509.Certificate{
				Subject: pkix.Name{CommonName: officeSite}, DNSNames: []string{officeSite}, IPAddresses: []net.IP{hello.Conn.LocalAddr().(*net.TCPAddr).IP},
			}, root)
			return &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}, nil
		},
	}
}

// joinTo puts a listener's TLS in front of a server that has none.
func joinTo(listener net.Listener, address string) {
	for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
		go func() {
			defer client.Close()
			server, err := net.Dial("tcp", address)
			if err != nil {
				return
			}
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}

// knowNoName answers each DNS query with NXDOMAIN.
func knowNoName(ts *testscript.TestScript, address string) {
	socket, err := net.ListenPacket("udp", address)
	ts.Check(err)
	ts.Defer(func() { _ = socket.Close() })
	go func() {
		packet := make([]byte, 4096)
		for n, from, err := socket.ReadFrom(packet); err == nil; n, from, err = socket.ReadFrom(packet) {
			packet[2], packet[3] = 0x81, 0x83
			_, _ = socket.WriteTo(packet[:n], from)
		}
	}()
}
