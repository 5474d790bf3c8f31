package machine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// A Machine has its own users, mounts, processes and network. It ends when it
// is stopped or when this process does, and leaves nothing on the host.
type Machine struct {
	init    *exec.Cmd
	mu      sync.Mutex // one command at a time
	control channel
}

// An idRange is the host's ids behind a machine's, which start at 0.
type idRange struct{ uid, gid, count int }

const (
	// firstHostID lies above subordinate ids and the ranges that systemd hands out.
	firstHostID = 2_100_000_000
	nobodyID    = 65534
)

// hostIDs finds ids that work by booting with them. None is the host's root.
var hostIDs = sync.OnceValues(func() (ids idRange, err error) {
	candidates := []idRange{{os.Geteuid(), os.Getegid(), 1}}
	if os.Geteuid() == 0 {
		candidates = []idRange{{firstHostID, firstHostID, 1 << 16}, {nobodyID, nobodyID, 1}}
	}
	for _, ids = range candidates {
		var m *Machine
		if m, err = boot(ids, Spec{}, nil); err == nil {
			m.Stop()
			break
		}
	}
	return ids, err
})

// Probe says whether machines can run here, and whether their users get a uid each.
func Probe() (separateUsers bool, err error) {
	ids, err := hostIDs()
	return ids.count > 1, err
}

// Boot starts a machine, with the files of an image if one is given.
func Boot(spec Spec, image Image) (*Machine, error) {
	ids, err := hostIDs()
	if err != nil {
		return nil, err
	}
	return boot(ids, spec, image)
}

func boot(ids idRange, spec Spec, image Image) (*Machine, error) {
	encoded, err := json.Marshal(settings{Spec: spec, SharedUID: ids.count == 1})
	if err != nil {
		return nil, err
	}
	control, far, err := newChannel()
	if err != nil {
		return nil, fmt.Errorf("making the control socket: %w", err)
	}
	privileged := os.Geteuid() == 0
	m := &Machine{control: control, init: &exec.Cmd{
		Path:       self,
		Args:       []string{initName},
		Env:        []string{settingsVariable + "=" + string(encoded)},
		Dir:        "/",
		Stdin:      bytes.NewReader(image),
		Stderr:     struct{ io.Writer }{os.Stderr}, // through a pipe, so the file itself stays outside
		ExtraFiles: []*os.File{far},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid: true,
			Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
				syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
			UidMappings:                []syscall.SysProcIDMap{{HostID: ids.uid, Size: ids.count}},
			GidMappings:                []syscall.SysProcIDMap{{HostID: ids.gid, Size: ids.count}},
			GidMappingsEnableSetgroups: privileged,
			Credential:                 &syscall.Credential{NoSetGroups: !privileged},
		},
	}}
	err = m.init.Start()
	_ = far.Close()
	if err != nil {
		_ = control.Close()
		return nil, fmt.Errorf("making a user namespace: %w", err)
	}
	if _, err := control.awaitAnswer(); err != nil {
		m.Stop()
		return nil, fmt.Errorf("booting a sandbox: %w", err)
	}
	return m, nil
}

func (m *Machine) ask(o command) (*os.File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := json.NewEncoder(m.control).Encode(o); err != nil {
		return nil, err
	}
	return m.control.awaitAnswer()
}

// Dial connects to a port on the machine's loopback.
func (m *Machine) Dial(port int) (net.Conn, error) {
	socket, err := m.ask(command{Verb: verbDial, Port: port})
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.FileConn(socket)
}

// Freeze returns once every process has stopped.
func (m *Machine) Freeze() error {
	_, err := m.ask(command{Verb: verbFreeze})
	return err
}

// Thaw undoes Freeze.
func (m *Machine) Thaw() error {
	_, err := m.ask(command{Verb: verbThaw})
	return err
}

// Save copies a frozen machine's files. With memory, that includes /run and /dev/shm.
func (m *Machine) Save(memory bool) (Image, error) {
	file, err := m.ask(command{Verb: verbSave, Memory: memory})
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_, seekErr := file.Seek(0, io.SeekStart)
	image, err := io.ReadAll(file)
	return image, errors.Join(seekErr, err)
}

// Stop returns once every process has ended.
func (m *Machine) Stop() {
	_ = m.init.Process.Kill()
	_ = m.init.Wait() // reports the kill
	_ = m.control.Close()
}
