package localproc_test

import (
	_ "embed"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

//go:embed testdata/sockets.py
var socketCases string

func newPythonMachine(t *testing.T) *machine {
	m := newLandlockMachine(t)
	if _, err := os.Stat("/usr/bin/python3"); err != nil {
		rig.Skip(t, "sockets under Landlock", "needs /usr/bin/python3")
	}
	return m
}

func (s sandbox) python(program string, args ...string) (int, string) {
	return s.exec(sdk.ExecRequest{Argv: append([]string{"python3", "-c", program}, args...), Timeout: 2 * time.Minute})
}

func TestLandlockSocketsAndTerminalsBehaveAsTheHosts(t *testing.T) {
	m := newPythonMachine(t)
	cases := []string{"addresses", "ports", "options", "readiness", "workers", "waiting", "unix", "terminals"}
	if listener, err := net.Listen("tcp", "[::1]:0"); err == nil {
		check(t, listener.Close())
		cases = append(cases, "ipv6")
	}
	code, want := m.create(unconfined, paths{}).python(socketCases, cases...)
	if code != 0 {
		t.Fatalf("on the host: exit %d: %s", code, want)
	}
	for _, policy := range []sdk.Policy{closed, open} {
		_, got := m.create(policy, paths{}).python(socketCases, cases...)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("with network %s (-host +sandbox):\n%s", policy.Network.Mode, diff)
		}
	}
}

func TestLandlockGuardsSockets(t *testing.T) {
	m := newLandlockMachine(t)
	client := m.client()
	dial := func(network, address string) string {
		listener := must(net.Listen(network, address))(t)
		t.Cleanup(func() { check(t, listener.Close()) })
		return fmt.Sprintf("%s %s %s %s", client, dialArg, network, listener.Addr())
	}
	tcp, udp := dial("tcp", "127.0.0.1:0"), attempt(client, "udp-socket", "")
	local := []string{dial("unix", m.dir+"/s"), dial("unix", "@"+newRef().ID), attempt(client, "send-from-pair", m.dir+"/d")}
	defer must(net.ListenPacket("unixgram", m.dir+"/d"))(t).Close()
	check(t, os.Chmod(m.dir+"/s", 0o777))
	check(t, os.Chmod(m.dir+"/d", 0o777))

	shown := paths{Read: []string{m.dir}}
	control, offline, online := m.create(unconfined, paths{}), m.create(closed, shown), m.create(open, shown)
	online.succeeds(tcp + " && " + udp)
	offline.fails(tcp, "connect: connection refused")
	offline.fails(udp, "not permitted")
	// Landlock denies them, or else the guest does not know them.
	refused := regexp.MustCompile(`permi|connect: connection refused`)
	for _, line := range local {
		control.succeeds(line)
		for _, s := range []sandbox{offline, online} {
			if code, output := s.exec(sdk.ExecRequest{Line: line}); code == 0 || !refused.MatchString(output) {
				t.Errorf("%s: exit %d: %s", line, code, output)
			}
		}
	}
	offline.succeeds(attempt(client, "socketpair", ""))
}

func TestLandlockLoopbackIsPrivate(t *testing.T) {
	m := newPythonMachine(t)
	const serve = `
import os, socket, sys
server = socket.create_server(("0.0.0.0", int(sys.argv[1])))
print(server.getsockname()[1], flush=True)
if os.fork() == 0:
    os.closerange(0, 3)
    while True:
        server.accept()[0].sendall(sys.argv[2].encode())`
	const ask = `
import socket, sys
print(socket.create_connection(("127.0.0.1", sys.argv[1])).recv(99).decode())`
	start := func(s sandbox, port, name string) string {
		code, output := s.python(serve, port, name)
		if code != 0 {
			t.Fatalf("the server of %s: %s", name, output)
		}
		return output
	}
	want := func(s sandbox, port, text string) {
		t.Helper()
		if _, got := s.python(ask, port); !strings.HasSuffix(got, text) {
			t.Errorf("port %s gave %q, want %q", port, got, text)
		}
	}
	host, first, second := m.create(unconfined, paths{}), m.create(closed, paths{}), m.create(closed, paths{})
	port := start(host, "0", "host")
	start(first, port, "first")
	want(second, port, "Connection refused")
	start(second, port, "second")
	want(host, port, "host")
	want(first, port, "first")
	want(second, port, "second")

	// No program of the host can have been given this port by chance.
	start(first, "1", "low")
	want(first, "1", "low")
	want(host, "1", "Connection refused")
}

func TestLandlockNamesWhatStaysClosed(t *testing.T) {
	s := newPythonMachine(t).create(closed, paths{})
	const hint = "sbx: without user namespaces, /dev/shm"
	s.fails("python3 -c 'import multiprocessing; multiprocessing.Lock()'", hint)
	s.fails("echo > /tmp/file 2>&1", hint)
	for _, line := range []string{"ls missing", "echo > /tmp/file || true"} {
		if _, output := s.exec(sdk.ExecRequest{Line: line}); output == "" || strings.Contains(output, hint) {
			t.Errorf("%s gave %q", line, output)
		}
	}
}
