package guest

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/account"
	"github.com/sbx-provisioner/sbx/sdk/loginshell"
)

const (
	posixShell  = "/bin/sh"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// server is the guest's [sdk.Runtime]. [sdk.ServeGuest] has checked its requests.
type server struct {
	*expiryTimer
	workspace  string // with no link in it
	shell      []string
	env        map[string]string
	user       account.Account
	groups     []string // see Config
	children   *supervisor
	limits     limitEvents
	writable   []string // see Hooks
	insideOnly bool     // see Reader.WorkspaceOnly
	services   serviceTable
	jobs       jobTable

	mu      sync.Mutex
	secrets map[string]string
}

func newServer(config Config, children *supervisor) (*server, error) {
	if !filepath.IsAbs(config.Workspace) {
		return nil, fmt.Errorf("the workspace %q is not an absolute path", config.Workspace)
	}
	user, err := account.Find(config.User, config.Groups...)
	if err != nil {
		return nil, err
	}
	if shared := config.Container != nil && config.Container.SharedWorkspace; os.Geteuid() == 0 && !shared {
		if err := user.MakeOwnDir(config.Workspace); err != nil {
			return nil, fmt.Errorf("preparing the workspace: %w", err)
		}
	}
	s := &server{shell: config.Shell, user: user, groups: config.Groups, children: children}
	if s.workspace, err = filepath.EvalSymlinks(config.Workspace); err != nil {
		return nil, fmt.Errorf("finding the workspace: %w", err)
	}
	if len(s.shell) == 0 {
		s.shell = []string{posixShell, "-c"}
	}
	s.env = user.Variables()
	s.env["PATH"] = defaultPath
	maps.Copy(s.env, config.Env)
	if s.env["SHELL"] == "" {
		s.env["SHELL"] = s.shell[0]
		for bash := range candidates("bash", s.env["PATH"], s.workspace) {
			s.env["SHELL"] = bash
			break
		}
	}
	return s, nil
}

// findUser gives the sandbox's own user its further groups, however it is named.
func (s *server) findUser(spec string) (account.Account, error) {
	if user, err := account.Find(spec); err != nil || user.UID != s.user.UID {
		return user, err
	}
	return account.Find(spec, s.groups...)
}

func (s *server) SetSecrets(_ context.Context, req sdk.SetSecretsRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.secrets = maps.Clone(req.Secrets)
	return nil
}

func (s *server) KillAll(ctx context.Context) error {
	services, jobs := s.services.runs.Values(), s.jobs.Values()
	for _, run := range services {
		run.halt()
	}
	if err := s.children.killAll(); err != nil {
		return fmt.Errorf("ending the sandbox's processes: %w", err)
	}
	for _, run := range services {
		awaitEnd(ctx, run.log.ended) // so that none is reported as running afterwards
	}
	for _, j := range jobs {
		awaitEnd(ctx, j.ended)
	}
	return nil
}

// Close does nothing: connections come and go, and the guest stays.
func (s *server) Close() error { return nil }

// environment layers a command's variables as [sdk.ExecRequest] describes.
func (s *server) environment(req sdk.ExecRequest, user account.Account, dir string) (map[string]string, error) {
	env := maps.Clone(s.env)
	if user.UID != s.user.UID {
		delete(env, "USER")
		delete(env, "LOGNAME")
		maps.Copy(env, user.Variables())
	}
	env["PWD"] = dir
	if req.Terminal != nil && env["TERM"] == "" {
		env["TERM"] = "xterm"
	}
	if err := s.addSecrets(env, req.Secrets); err != nil {
		return nil, err
	}
	maps.Copy(env, req.Env)

	path := loginshell.Folders(s.workspace, req.Path)
	if env["PATH"] != "" {
		path = append(path, env["PATH"])
	}
	env["PATH"] = strings.Join(path, ":")
	return env, nil
}

func (s *server) addSecrets(env map[string]string, names []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		value, held := s.secrets[name]
		if !held {
			return sdk.Errorf(sdk.CodeNoSecret, "the sandbox does not hold the secret %s; secrets do not survive a restart", name)
		}
		env[name] = value
	}
	return nil
}

func environ(env map[string]string) []string {
	entries := make([]string, 0, len(env))
	for name, value := range env {
		entries = append(entries, name+"="+value)
	}
	slices.Sort(entries)
	return entries
}
