package docker_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// forward joins each connection of l to the engine, and counts them.
func (s *site) forward(l net.Listener) *atomic.Int32 {
	s.t.Cleanup(func() { _ = l.Close() })
	var count atomic.Int32
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			count.Add(1)
			go func() {
				defer conn.Close()
				_ = join(conn, conn, s.host)
			}()
		}
	}()
	return &count
}

func join(in io.Reader, out io.Writer, host string) error {
	engine, err := net.Dial("unix", strings.TrimPrefix(host, "unix://"))
	if err != nil {
		return err
	}
	defer engine.Close()
	go func() {
		_, _ = io.Copy(engine, in)
		_ = engine.(*net.UnixConn).CloseWrite()
	}()
	_, err = io.Copy(out, engine)
	return err
}

// shortDir is for sockets, and open to other users.
func shortDir(t *testing.T) string {
	dir := must(os.MkdirTemp("/tmp", "sbx-"))(t)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	return dir
}

// alias gives the engine another address.
func (s *site) alias() (string, *atomic.Int32) {
	path := filepath.Join(shortDir(s.t), "engine.sock")
	count := s.forward(must(net.Listen("unix", path))(s.t))
	check(s.t, os.Chmod(path, 0o666))
	return "unix://" + path, count
}

func writeContext(t *testing.T, config, name, host string) (tlsDir string) {
	key := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	writeFile(t, config+"/contexts/meta/"+key+"/meta.json", fmt.Sprintf(`{"Name":%q,"Endpoints":{"docker":{"Host":%q}}}`, name, host), 0o644)
	return config + "/contexts/tls/" + key + "/docker"
}

func TestConnectionOrder(t *testing.T) {
	s := onDocker(t)
	var hosts [4]string
	for i := range hosts {
		hosts[i], _ = s.alias()
	}
	config := t.TempDir()
	writeContext(t, config, "named", hosts[2])
	writeContext(t, config, "current", hosts[3])
	writeFile(t, config+"/config.json", `{"currentContext":"current"}`, 0o644)

	scope := must(s.Probe(s.ctx))(t).Scope
	for i, plugin := range []*site{
		s.with(object{"host": hosts[0]}, env("DOCKER_CONFIG="+config, "DOCKER_HOST="+hosts[1], "DOCKER_CONTEXT=named")),
		s.with(nil, env("DOCKER_CONFIG="+config, "DOCKER_HOST="+hosts[1], "DOCKER_CONTEXT=named")),
		s.with(nil, env("DOCKER_CONFIG="+config, "DOCKER_HOST=", "DOCKER_CONTEXT=named")),
		s.with(nil, env("DOCKER_CONFIG="+config, "DOCKER_HOST=")),
	} {
		host := must(plugin.Probe(s.ctx))(t)
		if !strings.HasSuffix(host.Summary, hosts[i]) {
			t.Errorf("choice %d reached %s, want %s", i, host.Summary, hosts[i])
		}
		equal(t, "the scope by another address", host.Scope, scope)
	}
	lost := s.with(nil, env("DOCKER_CONFIG="+config, "DOCKER_HOST=", "DOCKER_CONTEXT=lost"))
	wantError(t, errorOf(lost.Probe(s.ctx)), sdk.CodeUnavailable, `context "lost"`, "docker context use")
	wantError(t, errorOf(s.with(object{"host": "engine"}).Probe(s.ctx)), sdk.CodeInvalid, "unix:///PATH")
}

func TestCommandsOverTheSocketDoNotUseTheEngine(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	host, connections := s.alias()
	x.through(s.with(object{"host": host})).want("echo up", "up")
	equal(t, "the number of connections", connections.Load(), 0)
	x.through(s.with(object{"host": host, "transport": "engine"})).want("echo up", "up")
	equal(t, "whether a relay connects", connections.Load() > 0, true)
}

// selfSigned writes a certificate that is its own authority, for both ends.
func selfSigned(t *testing.T, dirs ...string) *tls.Config {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))(t)})
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)})
	for _, dir := range dirs {
		writeFile(t, dir+"/ca.pem", string(certificate), 0o600)
		writeFile(t, dir+"/cert.pem", string(certificate), 0o600)
		writeFile(t, dir+"/key.pem", string(private), 0o600)
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certificate)
	return &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(certificate, private))(t)}, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert}
}

func TestTLS(t *testing.T) {
	s := onDocker(t)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	host, certificates, untrusted, config := "tcp://"+listener.Addr().String(), t.TempDir(), t.TempDir(), t.TempDir()
	s.forward(tls.NewListener(listener, selfSigned(t, certificates, writeContext(t, config, "secure", host))))
	selfSigned(t, untrusted)

	s.with(object{"host": host, "tls_dir": certificates, "transport": "engine"}).create(closed, nil).want("echo up", "up")
	must(s.with(nil, env("DOCKER_HOST="+host, "DOCKER_TLS_VERIFY=1", "DOCKER_CERT_PATH="+certificates)).Probe(s.ctx))(t)
	must(s.with(nil, env("DOCKER_HOST=", "DOCKER_CONFIG="+config, "DOCKER_CONTEXT=secure")).Probe(s.ctx))(t)
	wantError(t, errorOf(s.with(object{"host": host, "tls_dir": untrusted}).Probe(s.ctx)), sdk.CodeUnavailable, host, "ca.pem")
	wantError(t, errorOf(s.with(object{"host": host}).Probe(s.ctx)), sdk.CodeUnavailable, host)
}

// standInForSSH plays both ssh and the far end's `docker system dial-stdio`.
func standInForSSH() int {
	const want = "-T -o ConnectTimeout=30 -l ci -p 2222 -- builder.example.com docker system dial-stdio"
	if strings.Join(os.Args[1:], " ") != want {
		fmt.Fprintln(os.Stderr, "Permission denied (publickey).")
		return 255
	}
	if join(os.Stdin, os.Stdout, os.Getenv("DOCKER_HOST")) != nil {
		return 1
	}
	return 0
}

// elsewhere gives the plugin a home that the engine cannot see, as a remote one cannot.
func (s *site) elsewhere(cmd *exec.Cmd) {
	cmd.Path = must(exec.LookPath("unshare"))(s.t)
	cmd.Args = append([]string{"unshare", "--mount", "/bin/sh", "-c", `/bin/mount -t tmpfs none "$0" && exec "$@"`, s.home}, cmd.Args...)
}

func TestRemoteEngineOverSSH(t *testing.T) {
	s := onDocker(t)
	programs := t.TempDir()
	check(t, os.Symlink(must(os.Executable())(t), programs+"/ssh"))
	remote := s.with(object{"host": "ssh://ci@builder.example.com:2222"}, env("PATH="+programs), s.elsewhere)

	equal(t, "whether it can mount", must(remote.Probe(s.ctx))(t).Support(sdk.CapMount).Available, false)
	x := remote.create(closed, nil)
	x.want("echo up", "up")
	equal(t, "the number of files made on the engine's machine", len(must(os.ReadDir(s.home))(t)), 0)
	x.update(open, nil)
	x.want("echo up", "up")
	x.destroy()

	refused := s.with(object{"host": "ssh://other@builder.example.com"}, env("PATH="+programs))
	wantError(t, errorOf(refused.Probe(s.ctx)), sdk.CodeUnavailable, "ssh://other@builder.example.com", "Permission denied (publickey)")
}

func TestUnsharedHome(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		_, err := s.with(object{"transport": "socket"}, s.elsewhere).try(specOf(closed, nil))
		wantError(t, err, sdk.CodeUnsupported, "transport")
		s.wantNothingLeft()
		s.with(nil, s.elsewhere).create(closed, nil).want("echo up", "up")
		equal(t, "the number of files made on the engine's machine", len(must(os.ReadDir(s.home))(t)), 0)
	})
}
