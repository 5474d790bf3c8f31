package toolchains

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// onNetwork starts a host with servers at 192.0.2.7, and returns how to log in to it. A command in
// a folder of testdata starts them, and prints a line once they answer.
func (m machine) onNetwork(t *testing.T, folder string, command ...string) (login func(groups string) session) {
	check(t, os.WriteFile(filepath.Join(m.dir, "resolv.conf"), []byte("nameserver 127.0.0.53\n"), 0o644))
	const prepare = `for name in passwd group hosts resolv.conf; do mount --bind "$0/$name" /etc/$name; done
		hostname ` + hostName + `; ip link set lo up; ip address add 192.0.2.7 dev lo; ip address add 2001:db8::7 dev lo
		echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start; "$@"` // not exec, since a change of user would undo --kill-child
	asUser := func(s session, groups string) session {
		return m.login(s.with("setpriv", "--reuid", userID, "--regid", userID, "--groups", groups))
	}
	start := session{"unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--kill-child", "sh", "-ec", prepare, m.dir}
	start = asUser(start, userID).with("env", "-C", m.home()+"/original/"+folder).with(command...)
	servers := exec.Command(start[0], start[1:]...) // it outlasts the context, for the cleanups of sandboxes
	servers.Stderr = t.Output()
	ready, err := servers.StdoutPipe()
	check(t, err)
	check(t, servers.Start())
	t.Cleanup(func() { _, _ = servers.Process.Kill(), servers.Wait() })
	_, err = bufio.NewReader(ready).ReadString('\n')
	check(t, err)
	return func(groups string) session {
		return asUser(session{"nsenter", "--target", strconv.Itoa(servers.Process.Pid), "--mount", "--net", "--uts"}, groups)
	}
}

// declare applies a configuration, and returns sbx.
func (m machine) declare(t *testing.T, s session, name, config string) session {
	sbx := m.project(t, s, name).with("SBX_HOME="+filepath.Join(m.home(), name+".state"), m.sbx())
	check(t, os.WriteFile(filepath.Join(m.home(), name, "sbx.hcl"), []byte(config), 0o644))
	t.Cleanup(func() { output(t, sbx.with("destroy", "--auto-approve", "--discard")...) })
	output(t, sbx.with("apply", "--auto-approve")...)
	return sbx
}

func wantClients(t *testing.T, s session, server string, served bool) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(output(t, s.with("sh", "-c", "cd network && bash probes.bash "+server)...)), "\n")
	for _, line := range lines {
		if _, result, _ := strings.Cut(line, ": "); len(lines) != 5 || served != (result == "served") || served == failed(result) {
			t.Errorf("asking %s, %s", server, line)
		}
	}
}

// python runs a program that has imported socket, and returns what it prints.
func python(t *testing.T, s session, program string) string {
	t.Helper()
	const prelude = `
from socket import *
def attempt(action, *args):
    try: return action(*args)
    except OSError as e: return type(e).__name__
def fetch(host, port=8080):
    s = create_connection((host, port), 60)
    s.sendall(b"GET / HTTP/1.0\r\n\r\n")
    return s.makefile().read().split()[-1]
`
	return strings.TrimSpace(output(t, s.with("python3", "-c", prelude+program)...))
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestNetworks(t *testing.T) {
	m := newUsersMachine(t)
	for _, program := range []string{"/usr/bin/mvn", "/usr/bin/psql", "/usr/lib/postgresql"} {
		if _, err := os.Stat(program); err != nil {
			rig.Skip(t, "clients under an allowlist", program+" is not installed")
		}
	}
	login := m.onNetwork(t, "network", "bash", "servers.bash") // its resolver gives their address for every name
	const allowlist = `policy "one" {
  network {
    mode  = "allowlist"
    allow = ["allowed.example.com", "[2001:db8::7]:8080", "host.sbx.internal:8080"]
  }
}
`
	const box = "sandbox \"box\" {\npolicy = policy.one\nworkspace { source = \".\" }\n%s\n}\n"
	// An ordinary user's gateway needs a helper container, and over the engine it borrows no socket.
	docker := login(engineGroup).with("env", "DOCKER_HOST="+rig.Docker(t))
	for _, c := range []struct {
		name, config string
		host         session
	}{
		{"localproc", fmt.Sprintf(box, ""), login(userID)},
		{"docker", fmt.Sprintf(box, inDocker(m)), docker},
		{"engine", fmt.Sprintf(box, inDocker(m)) + `backend "docker" { transport = "engine" }`, docker},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			sbx := m.declare(t, c.host, c.name, allowlist+c.config)
			allowlistNeedsNoSetting(t, m, sbx, c.name)
		})
	}
	t.Run("control", func(t *testing.T) {
		t.Parallel()
		wantClients(t, m.project(t, login(userID), "control"), "control.refused.example.com", true)
		if queries := output(t, "cat", m.home()+"/queries"); !strings.Contains(queries, "control.refused.example.com") {
			t.Errorf("the resolver has seen only:\n%s", queries)
		}
	})
	t.Run("own-loopback", func(t *testing.T) {
		t.Parallel()
		openNetworkHasALoopbackOfItsOwn(t, m, login(userID))
	})
}

func allowlistNeedsNoSetting(t *testing.T, m machine, sbx session, name string) {
	inside, refused := sbx.with("exec", "box", "--"), name+".refused.example.com"
	wantClients(t, inside, "allowed.example.com", true)
	wantClients(t, inside, refused, false)
	if queries := output(t, "cat", m.home()+"/queries"); strings.Contains(queries, refused) {
		t.Errorf("the resolver was asked for %s", refused)
	}
	const others = `print(fetch("2001:db8::7"), fetch("host.sbx.internal"), attempt(fetch, "192.0.2.7") in ("ConnectionResetError", "BrokenPipeError"),
	attempt(socket(type=SOCK_DGRAM).sendto, b"", ("192.0.2.7", 7001)))`
	wantText(t, "addresses and UDP", python(t, inside, others), "served served True PermissionError")
	advice := output(t, sbx.with("network", "log", "box", "--hcl")...)
	for _, rule := range []string{refused, "192.0.2.7:8080", "allowed.example.com:2222"} {
		if !strings.Contains(advice, strconv.Quote(rule)) {
			t.Errorf("the log's advice lacks %s:\n%s", rule, advice)
		}
	}

	// Its own server has the port of the allowed one, and DNS's, under each of its names.
	const own = `
servers = create_server(("", 8080)), create_server(("", 53)), socket(type=SOCK_DGRAM).bind(("", 53))
for host in "localhost", "app.localhost", "0.0.0.0", "127.0.0.2", gethostname(), create_connection(("allowed.example.com", 8080)).getsockname()[0]:
    client = create_connection((host, 8080), 60)
    assert servers[0].accept()[1][1] == client.getsockname()[1], host
print(fetch("allowed.example.com"), int(open("/proc/self/status").read().split("CapBnd:")[1].split()[0], 16) & 1 << 12)`
	wantText(t, "beside its own server, and its right to administer the network", python(t, inside, own), "served 0")
	hostname := python(t, inside, `attempt(getaddrinfo, gethostname(), 0, AF_INET6); print(gethostname())`)
	if advice := output(t, sbx.with("network", "log", "box", "--hcl")...); strings.Contains(advice, hostname) {
		t.Errorf("the log's advice has the sandbox's own name:\n%s", advice)
	}
	python(t, inside, `attempt(getaddrinfo, "once.example.com", 0)`)
	if log := output(t, sbx.with("network", "log", "box")...); !regexp.MustCompile(`once.example.com +1×`).MatchString(log) {
		t.Errorf("one lookup does not count once:\n%s", log)
	}
	const webClients = `python3 -m http.server 8080 -d /etc >/dev/null 2>&1 & trap 'kill $!' EXIT
		for host in localhost app.localhost 0.0.0.0 127.0.0.2 $(uname -n); do
			curl --fail --silent --show-error --retry 60 --retry-connrefused --retry-delay 1 -o /dev/null http://$host:8080/passwd
		done`
	output(t, inside.with("sh", "-ec", webClients)...) // these read the proxy's variables

	address := python(t, inside, `print(gethostbyname("allowed.example.com"))`)
	output(t, sbx.with("stop", "box")...)
	output(t, sbx.with("start", "box")...)
	wantText(t, "a remembered address, after a restart", python(t, inside, fmt.Sprintf("print(fetch(%q))", address)), "served")
}

func openNetworkHasALoopbackOfItsOwn(t *testing.T, m machine, host session) {
	const config = `policy "open" {
  network { mode = "open" }
}
sandbox "member" {
  count  = 2
  policy = policy.open
  file "index.html" { content = "member-${count.index}" }
  service "web" {
    command = "python3 -m http.server 8080"
    port    = 8080
  }
}
sandbox "target" {
  port "web" { port = 8080 }
}
sandbox "sealed" {
  setup_policy = policy.open
  setup "fetch" { run = "curl --fail --silent --show-error http://host.sbx.internal:8080" }
  link "web" { to = sandbox.target.ports.web } # the host has that port too
}
sandbox "plain" {
  policy = policy.open
  %s
}`
	sbx := m.declare(t, host, "own", fmt.Sprintf(config, ""))
	const program = `
udp = socket(type=SOCK_DGRAM)
udp.settimeout(60)
for to in ("192.0.2.7", 7001), ("192.0.2.7", 7002), (gethostbyname("host.sbx.internal"), 7001):
    udp.sendto(b"?", to)
    answer, source = udp.recvfrom(99)
    print(answer.decode() if source == to else source, end=" ")
print(fetch("localhost"), fetch("host.sbx.internal"), fetch("open.example.com"), gethostbyname("open.example.com"))`
	for box, local := range map[string]string{"member[0]": "member-0", "member[1]": "member-1", "plain": "served"} {
		wantText(t, box, python(t, sbx.with("exec", box, "--"), program), "first second loopback "+local+" served served 192.0.2.7")
	}
	const deadNameServer = `
udp = socket(type=SOCK_DGRAM)
udp.settimeout(60)
for id in b"ab", b"cd": udp.sendto(id + bytes(10), ("192.0.2.7", 53))
codes = {}
while len(codes) < 2:
    answer = udp.recv(99)
    codes[answer[:2].decode()] = answer[3]
print(sorted(codes.items()))`
	wantText(t, "asking a name server that is down", python(t, sbx.with("exec", "member[0]", "--"), deadNameServer), "[('ab', 2), ('cd', 2)]")
	output(t, sbx.with("plan", "--detailed-exitcode")...)

	// A sandbox keeps the loopback that it has until it is replaced.
	const service = "service \"idle\" { command = \"sleep 600\" }"
	check(t, os.WriteFile(m.home()+"/own/sbx.hcl", fmt.Appendf(nil, config, service), 0o644))
	const local = `print(attempt(fetch, "localhost"))`
	output(t, sbx.with("apply", "--auto-approve")...)
	wantText(t, "with a new service", python(t, sbx.with("exec", "plain", "--"), local), "served")
	output(t, sbx.with("apply", "--auto-approve", "--replace", "plain")...)
	wantText(t, "once replaced", python(t, sbx.with("exec", "plain", "--"), local), "ConnectionRefusedError")
}
