package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/guest/account"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// Container configures a guest that is root and PID 1 of a container. Such a guest
// shares its commands' resource limits, so it raises their OOM scores above its own.
type Container struct {
	// PrivateDir is closed to every user but root. The sockets belong in it.
	PrivateDir string `json:"private_dir,omitempty"`

	// SharedSocket is in a folder of the plugin's machine. The guest tries to
	// serve there too, before it serves on [Config.SocketPath]. Once the socket
	// is there, it may be moved.
	SharedSocket string `json:"shared_socket,omitempty"`

	// Home is chowned to the user if it is empty. TempDirs are made writable by everybody.
	Home     string   `json:"home,omitempty"`
	TempDirs []string `json:"temp_dirs,omitempty"`

	// Tops are given to [subcommand.SetTops], before all else.
	Tops map[string]subcommand.Top `json:"tops,omitempty"`

	// SpareHomes are tried in order, and made if need be, for a user who cannot write to HOME.
	// RegisterUser adds a user who is missing to /etc/passwd, if that can be written.
	SpareHomes   []string `json:"spare_homes,omitempty"`
	RegisterUser bool     `json:"register_user,omitempty"`

	// SharedWorkspace says that the workspace is a folder of the plugin's
	// machine, whose owner the guest leaves as it is.
	SharedWorkspace bool `json:"shared_workspace,omitempty"`

	// InheritEnv gives commands the guest's own variables, which [Config.Env] overrides.
	// UserFile, from [subcommand.WriteUserArgs], names the user if [Config.User] is
	// empty. Both are for a backend that cannot read an image's configuration.
	InheritEnv bool   `json:"inherit_env,omitempty"`
	UserFile   string `json:"user_file,omitempty"`

	// Lifeline names an abstract socket that stays open until the guest exits, so that
	// the other containers of a pod can detect that. It carries no data. See
	// [subcommand.AnchorArgs].
	Lifeline string `json:"lifeline,omitempty"`

	// Threads is how many threads the guest starts in advance. A Go program crashes if it
	// needs a new thread after commands have used up the process limit.
	Threads int `json:"threads,omitempty"`
}

// complete sets the Tops, and adds to a configuration what only the container knows.
func (c *Container) complete(config Config) (Config, error) {
	if err := subcommand.SetTops(c.Tops); err != nil {
		return config, err
	}
	if config.User == "" && c.UserFile != "" {
		user, err := os.ReadFile(c.UserFile)
		if err != nil {
			return config, fmt.Errorf("finding the image's user: %w", err)
		}
		config.User = string(user)
	}
	env := map[string]string{}
	// With no locale, Java, Ruby and many others take text and file names for ASCII.
	if found, _ := filepath.Glob("/usr/lib/locale/C.[uU][tT][fF]*8"); len(found) > 0 {
		env["LANG"] = "C.UTF-8"
	}
	if c.InheritEnv {
		c.inherit(env, config.User)
	}
	maps.Copy(env, config.Env)
	config.Env = env
	return config, nil
}

func (c *Container) inherit(env map[string]string, user string) {
	for _, entry := range os.Environ() {
		// A runtime sets HOME for the guest's user, and a kubelet adds its cluster's address.
		name, value, _ := strings.Cut(entry, "=")
		if !slices.Contains([]string{self.ConfigVariable, "GOMAXPROCS", "HOME"}, name) && !strings.HasPrefix(name, "KUBERNETES_") {
			env[name] = value
		}
	}
	if found, err := account.Find(user); err == nil && found.Home == "" && c.Home != "" {
		env["HOME"] = c.Home
	}
}

func (c *Container) prepare(user account.Account) error {
	if c.PrivateDir != "" {
		if err := os.Chmod(c.PrivateDir, 0o700); err != nil {
			return fmt.Errorf("hiding the guest's sockets: %w", err)
		}
	}
	for _, dir := range c.TempDirs {
		if err := os.Chmod(dir, 0o777|fs.ModeSticky); err != nil {
			return fmt.Errorf("preparing a temporary folder: %w", err)
		}
	}
	if entries, err := os.ReadDir(c.Home); err == nil && len(entries) == 0 {
		if err := user.MakeOwnDir(c.Home); err != nil {
			return fmt.Errorf("preparing the home: %w", err)
		}
	}
	if c.Lifeline != "" {
		var err error
		if lifeline, err = net.ListenUnix("unix", &net.UnixAddr{Name: "@" + c.Lifeline}); err != nil {
			return fmt.Errorf("opening the lifeline: %w", err)
		}
	}
	self.ReserveThreads(c.Threads)
	return nil
}

// lifeline is kept from the garbage collector, which would close it.
var lifeline *net.UnixListener //nolint:unused // its peers wait in its backlog

// listenShared gives the socket its name only once it accepts connections.
func (c *Container) listenShared() (net.Listener, error) {
	draft := filepath.Join(filepath.Dir(c.SharedSocket), "starting")
	listener, err := listen(Config{SocketPath: draft})
	if err != nil {
		return nil, err
	}
	if err := os.Rename(draft, c.SharedSocket); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
