package rig

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

// SSH is an OpenSSH server on loopback, which lets in the test's own user.
type SSH struct {
	// Bin has an ssh that reaches this server whichever host it is given, and reads none of the
	// user's own files. Put it first on PATH.
	Bin string

	// Home is HOME in the server's sessions.
	Home string

	// Route carries the connections to the host [SSHRoutedHost], and no others.
	Route *Route
}

// SSHRoutedHost is the name under which an [SSH] can be cut off.
const SSHRoutedHost = "routed.example.com"

// OwnSSH starts a server that ends with the test. It needs no rig.
func OwnSSH(t testing.TB) SSH {
	t.Helper()
	const sshd = "/usr/sbin/sshd"
	client, err := exec.LookPath("ssh")
	if _, statErr := os.Stat(sshd); err != nil || statErr != nil {
		Skip(t, "ssh", "openssh-server or openssh-client is not installed")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	s := SSH{Bin: filepath.Join(dir, "bin"), Home: filepath.Join(dir, "home")}
	must(os.Mkdir(s.Bin, 0o700))
	must(os.Mkdir(s.Home, 0o700))
	if os.Geteuid() == 0 {
		must(os.MkdirAll("/run/sshd", 0o755)) // its unprivileged half is confined there
	}
	key := filepath.Join(dir, "key") // both the server's and the user's
	must(exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	public, err := os.ReadFile(key + ".pub")
	must(err)

	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	address := free.Addr().String()
	s.Route = NewRoute(t, "tcp", address)
	must(free.Close())
	port := func(address string) string {
		_, port, _ := net.SplitHostPort(address) // a listener gave it
		return port
	}
	for name, content := range map[string]string{
		"known_hosts": "server " + string(public),
		"sshd_config": fmt.Sprintf("ListenAddress %s\nHostKey %q\nAuthorizedKeysFile %q\nSetEnv %q\n", address, key, key+".pub", "HOME="+s.Home) +
			"PidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\nAuthenticationMethods publickey\nMaxStartups 100\n",
		"ssh_config": fmt.Sprintf("Host %s\nPort %s\nHost *\nPort %s\nIdentityFile %q\nUserKnownHostsFile %q\n", SSHRoutedHost, port(s.Route.Address), port(address), key, filepath.Join(dir, "known_hosts")) +
			"HostName 127.0.0.1\nHostKeyAlias server\nIdentitiesOnly yes\nIdentityAgent none\nKexAlgorithms ecdh-sha2-nistp256\n",
		"bin/ssh": "#!/bin/sh\nexec " + client + " -F " + strconv.Quote(filepath.Join(dir, "ssh_config")) + ` "$@"` + "\n",
	} {
		must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o700))
	}
	server, err := startProcess(t.Context(), dir, exec.Command(sshd, "-D", "-e", "-f", filepath.Join(dir, "sshd_config")), func(ctx context.Context) error {
		return exec.CommandContext(ctx, filepath.Join(s.Bin, "ssh"), "-o", "BatchMode=yes", "server", "true").Run()
	})
	must(err)
	t.Cleanup(server.stop)
	return s
}
