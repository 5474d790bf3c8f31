package subcommand

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/guest/internal/restart"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
)

const nameServiceInit = "escort"

// ServiceInit describes a service in a container that has a sandbox's network
// namespace, and a PID namespace of its own.
type ServiceInit struct {
	// Socket is the guest.Config.SocketPath of the sandbox's guest. It is only watched,
	// and the container must not be able to open it.
	Socket string

	// Env and Unset restore the service's own values of variables that would affect the
	// guest's executable, such as GOMAXPROCS.
	Env, Unset []string

	Threads int // see guest.Container.Threads

	// Folder, if set, is in memory and open to the service's user. With AwaitsSecrets, nothing
	// starts until the backend has written [ServiceSecrets] there.
	Folder        string `json:",omitempty"`
	AwaitsSecrets bool   `json:",omitempty"`

	Restarts bool `json:",omitempty"` // see sdk.ServiceRequest.RestartOnFailure

	Data ServiceData `json:",omitzero"`
}

// ServiceInitArgs starts the PID 1 of such a container. It runs argv, passes on
// signals, and exits with argv's status. It also exits once the guest has ended,
// and the kernel then kills all else in the container.
func ServiceInitArgs(e ServiceInit, argv []string) []string {
	encoded, _ := json.Marshal(e) // strings always encode
	return append([]string{self.ModeArg, nameServiceInit, string(encoded)}, argv...)
}

// runServiceInit returns only if it cannot start.
func runServiceInit(encoded string, argv []string) error {
	var e ServiceInit
	if err := json.Unmarshal([]byte(encoded), &e); err != nil {
		return fmt.Errorf("reading which service to run: %w", err)
	}
	if os.Getpid() != 1 {
		return errors.New("a service must have a PID namespace of its own")
	}
	if err := self.BecomeSubreaper(); err != nil {
		return err
	}
	var guests []string
	if !trueOnRetry(func() bool { guests = listenersAt(e.Socket); return len(guests) > 0 }) {
		return errors.New("the service's sandbox is not running")
	}
	self.ReserveThreads(e.Threads)
	argv, err := e.prepare(argv)
	if err != nil {
		return err
	}
	// Two channels, so that a burst of signals cannot displace SIGCHLD.
	signals, exits := make(chan os.Signal, self.LastSignal), make(chan os.Signal, 1)
	for number := syscall.Signal(1); number <= self.LastSignal; number++ {
		if number != syscall.SIGCHLD && number != syscall.SIGURG { // Go's runtime sends itself the second
			signal.Notify(signals, number)
		}
	}
	signal.Notify(exits, syscall.SIGCHLD)

	guestRuns := func() bool {
		now := listenersAt(e.Socket)
		return !slices.ContainsFunc(guests, func(inode string) bool { return !slices.Contains(now, inode) })
	}
	var (
		schedule restart.Schedule
		paused   <-chan time.Time
	)
	pid, began := e.start(argv), time.Now() // pid is zero during a pause
	for poll := time.Tick(250 * time.Millisecond); ; {
		select {
		case received := <-signals:
			number, _ := received.(syscall.Signal)
			stops := number == syscall.SIGTERM || number == syscall.SIGINT || number == syscall.SIGQUIT
			if e.Restarts = e.Restarts && !stops; pid != 0 {
				_ = syscall.Kill(pid, number) // it may have just ended
			} else if stops {
				os.Exit(128 + int(number))
			}
		case <-exits:
			exitCode, ended := reap(pid)
			if !ended {
				continue
			}
			if !e.Restarts {
				os.Exit(exitCode)
			}
			pause, again := schedule.After(exitCode, time.Since(began), os.Stderr)
			if !again {
				os.Exit(exitCode)
			}
			_ = syscall.Kill(-1, syscall.SIGKILL) // as the end of the container would
			pid, paused = 0, time.After(pause)
		case <-paused:
			pid, began = e.start(argv), time.Now()
		case <-poll:
			if !trueOnRetry(guestRuns) {
				os.Exit(128 + int(syscall.SIGKILL))
			}
		}
	}
}

func (e ServiceInit) start(argv []string) (pid int) {
	if err := e.Data.prepare(); err != nil {
		fmt.Fprintln(os.Stderr, "sbx: removing what an unfinished first start left:", err)
	}
	return startOrExit(argv)
}

// startOrExit ends the container as a shell would end, if the program cannot start.
func startOrExit(argv []string) (pid int) {
	program, err := exec.LookPath(argv[0])
	if err == nil {
		if pid, err = self.ForkWithHighOOMScore(program, argv, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}}); err == nil {
			return pid
		}
		err = fmt.Errorf("%s: %w", argv[0], err)
	}
	fmt.Fprintln(os.Stderr, "sbx:", err)
	os.Exit(127)
	return 0
}

// reap collects the children that have ended, and stops at pid if it is one.
func reap(pid int) (exitCode int, ended bool) {
	for {
		var status syscall.WaitStatus
		switch child, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case child <= 0:
			return 0, false
		case child != pid:
		case status.Signaled():
			return 128 + int(status.Signal()), true
		default:
			return status.ExitStatus(), true
		}
	}
}

// listenersAt returns the inodes of the network namespace's sockets that listen
// at a path, in whichever container.
func listenersAt(path string) (inodes []string) {
	const flags, inode, name, listening = 3, 6, 7, "00010000"
	table, _ := os.ReadFile("/proc/net/unix") // without it, no guest is seen
	for line := range strings.Lines(string(table)) {
		if row := strings.Fields(line); len(row) == name+1 && row[name] == path && row[flags] == listening {
			inodes = append(inodes, row[inode])
		}
	}
	return inodes
}

// trueOnRetry tries several times, since a read of the kernel's table can miss a row
// while the table changes.
func trueOnRetry(holds func() bool) bool {
	for range 5 {
		if holds() {
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}
