package rig

import (
	"context"
	"os"
	"testing"
)

// A Daemon is a dockerd that belongs to one test, which may stop and restart it.
type Daemon struct {
	// Host is the engine's unix:// address. It stays the same across restarts.
	Host string

	t       testing.TB
	dir     string
	dockerd *process
}

// OwnDocker starts a dockerd that ends with the test. It holds [Busybox], [Empty] and
// the images named. Two engines would undo each other's firewall rules, so this one has
// a network of its own: it cannot reach [Registry], nor the test its published ports.
func OwnDocker(t testing.TB, images ...string) *Daemon {
	t.Helper()
	dir, err := os.MkdirTemp(require(t, dockerName).Dir, "d")
	if err != nil {
		t.Fatal(err)
	}
	containerd, err := startContainerd(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(containerd.kill)
	engine := engineIn(dir)
	d := &Daemon{Host: engine.address(), t: t, dir: dir}
	t.Cleanup(d.Stop)
	d.Start()
	provide(t, engine, append([]string{Busybox, Empty}, images...))
	return d
}

// Stop shuts the engine down as a service manager would, which stops its containers.
// It returns once the engine has ended, and does nothing if it already has.
func (d *Daemon) Stop() {
	if d.dockerd != nil {
		d.dockerd.stop()
		d.dockerd = nil
	}
}

// Kill ends the engine with SIGKILL. Its containerd and its containers run on.
func (d *Daemon) Kill() {
	if d.dockerd != nil {
		d.dockerd.kill()
		d.dockerd = nil
	}
}

// Start brings a stopped engine back with its images, containers and volumes, and
// returns once it answers. It does nothing if the engine is running.
func (d *Daemon) Start() {
	d.t.Helper()
	if d.dockerd != nil {
		return
	}
	// Not the test's context, which has ended by the time a cleanup needs the engine back.
	dockerd, err := startDockerd(context.Background(), d.dir, ownNetwork())
	if err != nil {
		d.t.Fatal(err)
	}
	d.dockerd = dockerd
}

// Restart is Stop, then Start.
func (d *Daemon) Restart() {
	d.t.Helper()
	d.Stop()
	d.Start()
}
