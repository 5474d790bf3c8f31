package rig

import "syscall"

// Freeze stops the engine's process, so that it takes connections and answers none.
// Its containers run on.
func (d *Daemon) Freeze() {
	d.t.Helper()
	frozen := d.dockerd.cmd.Process
	if err := frozen.Signal(syscall.SIGSTOP); err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(func() { _ = frozen.Signal(syscall.SIGCONT) }) // it may have ended
}

// Thaw undoes Freeze.
func (d *Daemon) Thaw() {
	d.t.Helper()
	if err := d.dockerd.cmd.Process.Signal(syscall.SIGCONT); err != nil {
		d.t.Fatal(err)
	}
}
