// Package guest is sbx's own process inside a sandbox. It is the sandbox's PID
// 1, or the subreaper of its commands, and serves an [sdk.Runtime] that a
// backend reaches with [sdk.DialGuest].
//
// The guest is the plugin's executable in another mode: main calls
// [RunIfRequested], and the backend starts that executable with [Config.Args]
// and [Config.Environ].
//
// [Config], [RunIfRequested], [InterceptArgs], [RedirectArgs] and [KillTreeSupport] are stable. The other names
// serve the built-in plugins, and may change in any release.
package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
	"github.com/sbx-provisioner/sbx/sdk/internal/inherited"
)

const (
	readyMessage = "ready"
	leaderArg    = "terminal" // starts the leader of a terminal's session
)

// Config tells a guest about its sandbox. It holds no secret. A descriptor field that is
// zero is unused. The guest closes any other inherited descriptors once it has reported
// that it is ready.
type Config struct {
	// ID marks the sandbox's processes for [Sweep]. It is unique on the machine.
	ID string `json:"id"`

	// Workspace is an absolute path. A guest that is root creates it if needed, and chowns it to User.
	Workspace string `json:"workspace"`

	// Env is the sandbox's own environment. Commands inherit nothing else.
	Env map[string]string `json:"env,omitempty"`

	// Shell runs a line given as one more argument. The default is /bin/sh -c.
	Shell []string `json:"shell,omitempty"`

	// User runs commands and file calls: a name or uid, optionally ":group".
	// The default is the guest's own user.
	User string `json:"user,omitempty"`

	// Groups are further ones for User, by name or gid. Only a guest that is root can give them.
	Groups []string `json:"groups,omitempty"`

	// The guest serves on an inherited listening socket, or else on a Unix
	// socket that it makes. Anyone who can reach that path can connect, so its
	// folder must be private.
	ListenFD   int    `json:"listen_fd,omitempty"`
	SocketPath string `json:"socket_path,omitempty"`

	// LockFD is a file on which the guest holds an fcntl write lock from before
	// it is ready until it ends.
	LockFD int `json:"lock_fd,omitempty"`

	// ReadyFD is a pipe for [AwaitReady]. If it has no reader, the process that started
	// the guest is gone, and the guest exits.
	ReadyFD int `json:"ready_fd,omitempty"`

	// StopSignal ends every process of the sandbox, and then the guest with
	// status 0. All other signals are ignored. Commands can send it too, so
	// choose one that they would not send by accident.
	StopSignal syscall.Signal `json:"stop_signal,omitempty"`

	// Expiry ends every process of the sandbox, and then the guest with [ExitExpired].
	Expiry sdk.Expiry `json:"expiry,omitzero"`

	// Container is set for a guest that is root and PID 1 of a container.
	Container *Container `json:"container,omitempty"`

	// Reader is set for a guest that only reads the sandbox's files. Of the fields above,
	// such a guest uses only Workspace, User, Groups, ReadyFD and [Container.UserFile].
	Reader *Reader `json:"reader,omitempty"`
}

// ConfigIn is the reverse of [Config.Environ].
func ConfigIn(environ []string) (config Config, err error) {
	var encoded string
	for _, entry := range environ {
		if value, found := strings.CutPrefix(entry, self.ConfigVariable+"="); found {
			encoded = value
		}
	}
	if err := json.Unmarshal([]byte(encoded), &config); err != nil {
		return config, fmt.Errorf("reading %s: %w", self.ConfigVariable, err)
	}
	return config, nil
}

// Args returns what follows the executable's name on a guest's command line.
func (Config) Args() []string { return []string{self.ModeArg} }

// Environ returns the environment of the guest's own process.
func (c Config) Environ() []string {
	encoded, _ := json.Marshal(c) // strings and numbers always encode
	// The guest only moves bytes, and its threads count towards a pid limit.
	return []string{self.ConfigVariable + "=" + string(encoded), "GOMAXPROCS=2"}
}

// InterceptArgs returns what follows the executable's name for an [sdk.Interceptor].
func InterceptArgs() []string { return subcommand.InterceptArgs() }

// RedirectArgs returns what follows the executable's name for an [sdk.Redirector].
func RedirectArgs(redirects []sdk.Redirect) []string { return subcommand.RedirectArgs(redirects) }

// AwaitReady reads the other end of [Config.ReadyFD], and returns what was
// reported there.
func AwaitReady(pipe io.Reader) error {
	message, err := io.ReadAll(io.LimitReader(pipe, 4096))
	switch {
	case err != nil:
		return fmt.Errorf("waiting for the guest: %w", err)
	case len(message) == 0:
		return errors.New("the guest ended before it was ready")
	case string(message) != readyMessage:
		return errors.New(string(message))
	}
	return nil
}

// RunIfRequested runs the guest, and never returns, if the process was started with
// [Config.Args] or with the arguments of a [subcommand].
func RunIfRequested() {
	if len(os.Args) < 2 || os.Args[1] != self.ModeArg {
		return
	}
	if err := dispatch(os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "sbx guest:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func dispatch(args []string) error {
	switch {
	case len(args) == 0:
		return Run(Hooks{})
	case args[0] == leaderArg:
		return runLeader()
	case len(args) == 2 && args[0] == visitArg:
		return runVisit(args[1])
	default:
		return subcommand.Run(args)
	}
}

// Hooks are for a backend that confines commands more tightly than the guest. Like [Run]
// and [Report], they serve the localproc plugin and are unstable.
type Hooks struct {
	// ForkExec is called instead of [syscall.ForkExec]. No child is reaped while it runs.
	ForkExec func(program string, argv []string, attr *syscall.ProcAttr) (pid int, err error)

	// LimitEvents holds the open event files of the commands' cgroups, for
	// [sdk.ExecResult.Limit]. If it is nil, a guest that is PID 1 finds its
	// container's in /sys/fs/cgroup.
	LimitEvents map[sdk.Capability]*os.File

	// Writable, if set, lists the only folders that accept a write or an upload. It is for
	// Landlock, which covers no folder's mode or time, and gives the guest more than its commands.
	Writable []string
}

// Run runs the guest, in a process that has [Config.Environ]. It returns only on failure.
func Run(hooks Hooks) error {
	config, err := ConfigIn(os.Environ())
	if err != nil {
		return fmt.Errorf("%w; only a plugin can start the guest", err)
	}
	if config.Reader != nil {
		return runReader(config)
	}
	server, listener, err := prepare(config, hooks)
	if config.ReadyFD != 0 {
		err = errors.Join(err, Report(config.ReadyFD, err))
	}
	if err != nil {
		return err
	}
	inherited.Close()
	err = sdk.ServeGuest(listener, server, server.use)
	server.children.endAll()
	return errors.Join(errors.New("no longer accepting connections"), err)
}

func prepare(config Config, hooks Hooks) (*server, net.Listener, error) {
	if err := self.BecomeSubreaper(); err != nil {
		return nil, nil, err
	}
	unix.Umask(0o022)
	if c := config.Container; c != nil {
		var err error
		if config, err = c.complete(config); err != nil {
			return nil, nil, err
		}
	}
	server, err := newServer(config, superviseChildren(config))
	if err != nil {
		return nil, nil, err
	}
	server.expiryTimer, server.writable = newExpiryTimer(config, server.children), hooks.Writable
	if hooks.ForkExec != nil {
		server.children.fork = hooks.ForkExec
	}
	if server.limits.counters = hooks.LimitEvents; hooks.LimitEvents == nil && os.Getpid() == 1 {
		server.limits = containerLimits("/sys/fs/cgroup")
	}
	if c := config.Container; c != nil {
		if err := c.prepare(server.user); err != nil {
			return nil, nil, err
		}
		server.setUpUser(c)
		if c.SharedSocket != "" {
			// Not every engine can share a socket. The plugin then uses a relay instead.
			if shared, err := c.listenShared(); err == nil {
				go func() { _ = sdk.ServeGuest(shared, server, server.use) }()
			}
		}
	}
	if config.LockFD != 0 {
		unix.CloseOnExec(config.LockFD)
		if err := unix.FcntlFlock(uintptr(config.LockFD), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
			return nil, nil, fmt.Errorf("taking the sandbox's lock, which another guest may hold: %w", err)
		}
	}
	listener, err := listen(config)
	if err != nil {
		return nil, nil, fmt.Errorf("listening for sbx: %w", err)
	}
	return server, listener, nil
}

func listen(config Config) (net.Listener, error) {
	if config.ListenFD != 0 {
		file := os.NewFile(uintptr(config.ListenFD), "listener")
		defer file.Close()
		return net.FileListener(file)
	}
	if config.SocketPath == "" {
		return nil, errors.New("the configuration names neither a descriptor nor a socket")
	}
	_ = unix.Unlink(config.SocketPath) // from before a restart; Listen reports one that stays
	listener, err := net.Listen("unix", config.SocketPath)
	if err != nil {
		return nil, err
	}
	// The plugin's user need not be the guest's.
	return listener, os.Chmod(config.SocketPath, 0o666)
}

// Report answers [AwaitReady] and closes the pipe; a nil failure means ready.
// It is exported for a stage that runs before the guest.
func Report(fd int, failure error) error {
	pipe := os.NewFile(uintptr(fd), "readiness pipe")
	defer pipe.Close()
	message := readyMessage
	if failure != nil {
		message = failure.Error()
	}
	_, err := pipe.WriteString(message)
	return err
}
