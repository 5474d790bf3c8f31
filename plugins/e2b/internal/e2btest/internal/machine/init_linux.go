package machine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/agent"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/interpreter"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
)

const (
	self             = "/proc/self/exe"
	settingsVariable = "E2BTEST_MACHINE"

	initName        = "e2btest-init"
	envdName        = "e2btest-envd"
	interpreterName = "e2btest-interpreter"

	// inheritedFD is the control socket of init, and the listener of a service.
	inheritedFD = 3
)

type settings struct {
	Spec
	SharedUID bool
}

// Dispatching in init saves every test package a TestMain.
func init() {
	encoded := os.Getenv(settingsVariable)
	if encoded == "" {
		return
	}
	if err := runRole(os.Args[0], encoded); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runRole(name, encoded string) error {
	var s settings
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		return err
	}
	switch {
	case name == initName && os.Getpid() == 1: // anywhere else, its signals would reach the host
		return runInit(s)
	case name == envdName && os.Getppid() == 1:
		return serve(agent.New(agent.Config{
			Version: agent.Version(s.EnvdVersion), AccessToken: s.AccessToken, Env: s.Env, Workdir: s.Workdir, SharedUID: s.SharedUID,
		}))
	case name == interpreterName && os.Getppid() == 1:
		return serve(interpreter.New(s.Env))
	default:
		return fmt.Errorf("%s is for the stand-in's own use: unset it", settingsVariable)
	}
}

func serve(handler http.Handler) error {
	file := os.NewFile(inheritedFD, "listener")
	listener, err := net.FileListener(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return http.Serve(listener, handler)
}

// runInit serves the host's commands until the host disconnects.
func runInit(s settings) error {
	// A first process gets only the signals that it handles, and Go handles all.
	signal.Notify(make(chan os.Signal, 1))
	control, err := openChannel(inheritedFD)
	if err != nil {
		return err
	}
	if err := prepare(s); err != nil {
		return control.answer(nil, err)
	}
	commands := json.NewDecoder(control)
	for err = control.answer(nil, nil); err == nil; {
		var o command
		if err = commands.Decode(&o); err == nil {
			err = control.answer(o.perform())
		}
	}
	return nil
}

func prepare(s settings) error {
	syscall.Umask(0o022)
	if err := closeStrays(); err != nil {
		return fmt.Errorf("closing the host's descriptors: %w", err)
	}
	if err := errors.Join(syscall.Sethostname([]byte(hostname)), raiseLoopback()); err != nil {
		return fmt.Errorf("setting up the network: %w", err)
	}
	if err := enterRoot(); err != nil {
		return fmt.Errorf("building the root folder: %w", err)
	}
	if err := populate(s); err != nil {
		return fmt.Errorf("filling the root folder: %w", err)
	}
	if err := restore(os.Stdin); err != nil {
		return fmt.Errorf("restoring the image: %w", err)
	}
	running := &services{byPID: map[int]service{}}
	if err := running.start(envdName, envd.Port); err != nil {
		return err
	}
	go running.supervise()
	if !s.Interpreter {
		return nil
	}
	startInterpreter := sync.OnceValue(func() error { return running.start(interpreterName, envd.InterpreterPort) })
	if err := installUnit(startInterpreter); err != nil || s.Rebooted {
		return err
	}
	return startInterpreter()
}

// closeStrays closes what the host process had itself inherited. Go's own descriptors close on exec.
func closeStrays() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, closed := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > inheritedFD && closed == nil && flags&unix.FD_CLOEXEC == 0 {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}

func loopback(port int) *net.TCPAddr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port} }

func (o command) perform() (*os.File, error) {
	switch o.Verb {
	case verbDial:
		conn, err := net.DialTCP("tcp4", nil, loopback(o.Port))
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		return conn.File()
	case verbFreeze:
		return nil, freeze()
	case verbThaw:
		thaw()
		return nil, nil
	case verbSave:
		return save(o.Memory)
	default:
		return nil, fmt.Errorf("unknown command %d", o.Verb)
	}
}

// stoppedBefore has the stat files of the processes that a thaw leaves stopped,
// as a virtual machine would.
var stoppedBefore map[string]bool

func processes() []string {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	return stats
}

func thaw() {
	for _, stat := range processes() {
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(stat))); err == nil && !stoppedBefore[stat] {
			_ = syscall.Kill(pid, syscall.SIGCONT) // it may have been killed
		}
	}
	stoppedBefore = nil
}

func freeze() error {
	if stoppedBefore == nil {
		stoppedBefore = map[string]bool{}
		for _, name := range processes() {
			stat, _ := os.ReadFile(name)
			stoppedBefore[name] = bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" T"))
		}
	}
	for {
		if err := syscall.Kill(-1, syscall.SIGSTOP); err != nil {
			return err
		}
		if !anyAwake() {
			return nil
		}
		time.Sleep(time.Millisecond) // only a process's parent can wait for it to stop
	}
}

func anyAwake() bool {
	threads, _ := filepath.Glob("/proc/[0-9]*/task/*/stat")
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread)
		state := stat[bytes.LastIndexByte(stat, ')')+1:]
		if !strings.HasPrefix(thread, "/proc/1/") && (bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" S"))) {
			return true
		}
	}
	return false
}
