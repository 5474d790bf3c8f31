package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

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
	sdk.RemoteBackend
	client *sdk.Client
	cmd    *exec.Cmd
}

// suite is what the checks of one run share.
type suite struct {
	target   Target
	tempHome bool
	plugin   *plugin
	host     sdk.Host
	spec     sdk.Spec

	// The sandbox of the checks that need none of their own, made on first use.
	sharedRef  sdk.Ref
	sharedInfo sdk.Sandbox
	sharedErr  error

	leaked bool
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
	if s.plugin, err = s.launch(probeCtx); err == nil {
		s.host, err = s.plugin.Probe(probeCtx)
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
	cmd := s.target.Command()
	cmd.Env = append(cmd.Environ(), canary+"=leaked")
	client, err := sdk.Launch(ctx, sdk.LaunchOptions{Name: s.target.Name, Command: func() *exec.Cmd { return cmd }})
	if err != nil {
		return nil, err
	}
	configured, err := client.Configure(ctx, sdk.ConfigureRequest{Settings: s.target.BackendSettings, Home: s.target.Home})
	if err != nil {
		client.Close()
		return nil, err
	}
	return &plugin{configured.(sdk.RemoteBackend), client, cmd}, nil
}

func (s *suite) run(ctx context.Context, c check) Result {
	// In reverse, so that the longest match gives the reason.
	for _, prefix := range slices.Backward(slices.Sorted(maps.Keys(s.target.Unprovable))) {
		if strings.HasPrefix(c.name, prefix) {
			return Result{Name: c.name, Rule: c.rule, Status: StatusSkip, Reason: "cannot be proved here: " + s.target.Unprovable[prefix]}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, checkDeadline)
	t := &trial{suite: s, ctx: ctx, owner: newName(), result: Result{Name: c.name, Rule: c.rule, Status: StatusPass}}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		c.run(t)
	}()
	<-ended
	cancel()
	t.background.Wait()

	ctx, cancel = cleanupContext(ctx)
	defer cancel()
	for _, cleanup := range slices.Backward(slices.Concat(t.lastCleanups, t.cleanups)) {
		if err := cleanup(ctx); err != nil {
			t.result.Status = StatusFail
			t.result.Reason = strings.TrimSpace(t.result.Reason + "\ncleaning up: " + err.Error())
		}
	}
	return t.result
}

func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupDeadline)
}

// despiteCrash repeats a call with a new process if the plugin has crashed.
func (s *suite) despiteCrash(ctx context.Context, call func() error) error {
	err := call()
	if sdk.CodeOf(err) == sdk.CodeUnavailable {
		if fresh, launchErr := s.launch(ctx); launchErr == nil {
			s.plugin.client.Close()
			s.plugin = fresh
			err = call()
		}
	}
	return err
}

func (s *suite) destroy(ctx context.Context, req sdk.DestroyRequest) error {
	err := s.despiteCrash(ctx, func() error { return s.plugin.Destroy(ctx, req) })
	if err == nil {
		if _, err = s.plugin.Inspect(ctx, req.Ref); sdk.CodeOf(err) == sdk.CodeNotFound {
			return nil
		} else if err == nil {
			err = errors.New("it still exists after Destroy")
		}
	}
	s.leaked = true
	return fmt.Errorf("sandbox %s of owner %s, in home %s, may be left: %w", req.Ref.ID, req.Ref.Owner, s.target.Home, err)
}

func (s *suite) close(ctx context.Context) (err error) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	if s.sharedRef.ID != "" {
		err = s.destroy(ctx, sdk.DestroyRequest{Ref: s.sharedRef, Unsettled: s.sharedErr != nil})
	}
	if s.plugin != nil {
		s.plugin.client.Close()
	}
	// The home may be all that can still find a sandbox that was left.
	if s.tempHome && !s.leaked {
		err = errors.Join(err, os.RemoveAll(s.target.Home))
	}
	return err
}

// newName returns an id, an owner or a folder's name that no other run has.
func newName() string { return "cf-" + strings.ToLower(rand.Text()[:12]) }
