package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	checkDeadline   = 5 * time.Minute // the first create may pull an image
	cleanupDeadline = 2 * time.Minute

	// canary is in the plugin's environment, and must not be in a command's.
	canary = "CONFORMANCE_HOST_ONLY"
)

// plugin is one process of the target.
type plugin struct {
	sdk.ClientBackend
	client *sdk.Client
	cmd    *exec.Cmd
}

// suite is what the checks of one run share.
type suite struct {
	target   Target
	tempHome bool
	host     sdk.Host
	spec     sdk.Spec

	mainMu sync.Mutex
	main   *plugin // see mainPlugin

	// The sandbox of the checks that need none of their own, made on first use.
	sharedOnce sync.Once
	sharedRef  sdk.Ref
	sharedInfo sdk.Sandbox
	sharedErr  error

	leaked atomic.Bool
}

func newSuite(ctx context.Context, target Target) (_ *suite, err error) {
	if target.Command == nil {
		return nil, errors.New("the target has no Command to start its plugin")
	}
	s := &suite{target: target, tempHome: target.Home == ""}
	if s.tempHome {
		if s.target.Home, err = os.MkdirTemp("", "sbx-"); err != nil {
			return nil, fmt.Errorf("making a home for the plugin: %w", err)
		}
	}
	probeCtx, cancel := context.WithTimeout(ctx, checkDeadline)
	defer cancel()
	if s.main, err = s.launch(probeCtx); err == nil {
		s.host, err = s.main.Probe(probeCtx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("preparing plugin %q: %w", target.Name, err), s.close(ctx))
	}

	policy := sdk.Policy{Level: s.host.DefaultLevel, Network: sdk.Network{Mode: sdk.NetworkOpen}}
	if s.host.Support(sdk.CapNetworkNone).Available {
		policy.Network.Mode = sdk.NetworkNone
	}
	if target.Policy != nil {
		policy = *target.Policy
	}
	s.spec = sdk.Spec{Settings: target.SandboxSettings, Policy: policy}
	return s, nil
}

func (s *suite) launch(ctx context.Context) (*plugin, error) {
	return s.launchWith(ctx, s.target.BackendSettings, nil)
}

// launchWith has the plugin log all that it can to log, unless that is nil.
func (s *suite) launchWith(ctx context.Context, settings sdk.Settings, log io.Writer) (*plugin, error) {
	cmd := s.target.Command()
	cmd.Env = append(cmd.Environ(), canary+"=leaked")
	options := sdk.LaunchOptions{Name: s.target.Name, Command: func() *exec.Cmd { return cmd }}
	if log != nil {
		cmd.Env = append(cmd.Env, "SBX_LOG=trace")
		options.Logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Trace, Output: log})
	}
	client, err := sdk.Launch(ctx, options)
	if err != nil {
		return nil, err
	}
	configured, err := client.Configure(ctx, sdk.ConfigureRequest{Settings: settings, Home: s.target.Home})
	backend, ok := configured.(sdk.ClientBackend)
	if err != nil || !ok {
		client.Close()
		return nil, cmp.Or(err, fmt.Errorf("the SDK's client returned a %T", configured))
	}
	return &plugin{backend, client, cmd}, nil
}

// mainPlugin returns the process that checks share, and restarts it if it has crashed.
// If that fails, it returns the old one, whose calls report the crash.
func (s *suite) mainPlugin(ctx context.Context) *plugin {
	s.mainMu.Lock()
	defer s.mainMu.Unlock()
	if s.main.client.Exited() {
		if fresh, err := s.launch(ctx); err == nil {
			s.main.client.Close()
			s.main = fresh
		}
	}
	return s.main
}

func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupDeadline)
}

// withRestart repeats a call with a new process if the plugin is unavailable.
func (s *suite) withRestart(ctx context.Context, call func(*plugin) error) error {
	err := call(s.mainPlugin(ctx))
	if sdk.CodeOf(err) == sdk.CodeUnavailable {
		if fresh, launchErr := s.launch(ctx); launchErr == nil {
			defer fresh.client.Close()
			err = call(fresh)
		}
	}
	return err
}

func (s *suite) destroy(ctx context.Context, req sdk.DestroyRequest) error {
	err := s.withRestart(ctx, func(p *plugin) error {
		if err := p.Destroy(ctx, req); err != nil {
			return err
		}
		if _, err := p.Inspect(ctx, req.Ref); sdk.CodeOf(err) != sdk.CodeNotFound {
			return cmp.Or(err, errors.New("it still exists after Destroy"))
		}
		return nil
	})
	if err == nil {
		return nil
	}
	s.leaked.Store(true)
	return fmt.Errorf("sandbox %s of owner %s, in home %s, may be left: %w", req.Ref.ID, req.Ref.Owner, s.target.Home, err)
}

func (s *suite) close(ctx context.Context) (err error) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	if s.sharedRef.ID != "" {
		err = s.destroy(ctx, sdk.DestroyRequest{Ref: s.sharedRef, Unsettled: s.sharedErr != nil})
	}
	if s.main != nil {
		s.main.client.Close()
	}
	// The home may be the only record of a sandbox that was left behind.
	if s.tempHome && !s.leaked.Load() {
		err = errors.Join(err, os.RemoveAll(s.target.Home))
	}
	return err
}

// newName returns an id, an owner or a folder's name that no other run has.
func newName() string { return "cf-" + strings.ToLower(rand.Text()[:12]) }
