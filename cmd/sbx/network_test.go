//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// serve listens on the machine's loopback, which a client reaches through the proxy only if it ignores sbx's NO_PROXY.
func serve(ts *testscript.TestScript, args []string) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	ts.Check(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, args[1]) })}
	go server.Serve(listener) //nolint:errcheck // it ends with the script
	ts.Defer(func() { _ = server.Close() })
	ts.Setenv(args[0], listener.Addr().String())
}

func needs(ts *testscript.TestScript, args []string) {
	ts.Check(ts.Exec("sbx", "plugin", "ls", "--json"))
	backend := cmp.Or(ts.Getenv("SBX_VAR_backend"), "localproc")
	var report struct {
		Plugins []struct {
			Name         string
			Capabilities []struct {
				Name, Detail string
				Available    bool
			}
		}
	}
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &report))
	for _, plugin := range report.Plugins {
		for _, capability := range plugin.Capabilities {
			if plugin.Name == backend && capability.Name == args[0] && !capability.Available {
				rig.Skip(testOf(ts), args[0]+" on "+backend, capability.Detail)
			}
		}
	}
}

// killGateway finds each gateway by the lock that it holds in the script's own home.
func killGateway(ts *testscript.TestScript, _ []string) {
	files, err := filepath.Glob(filepath.Join(ts.Getenv("SBX_HOME"), "gateway", "*", "*"))
	ts.Check(err)
	killed := false
	for _, path := range files {
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		defer file.Close()
		holder := func() int {
			lock := syscall.Flock_t{Type: syscall.F_WRLCK}
			if syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock) != nil || lock.Type == syscall.F_UNLCK {
				return 0
			}
			return int(lock.Pid)
		}
		if pid := holder(); pid > 0 {
			ts.Check(syscall.Kill(pid, syscall.SIGKILL))
			waitFor(ts, func() string { return "the gateway to die" }, func() bool { return holder() == 0 })
			killed = true
		}
	}
	if !killed {
		ts.Fatalf("no gateway is running")
	}
}
