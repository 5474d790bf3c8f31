package sdk

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// This file keeps a sandbox's gateway in step with the sandbox. Each change
// holds the gateway's folder throughout, so no Exec can restart the gateway
// halfway, and a kill at any point leaves the sandbox closed.

// undoTimeout bounds the cleanup of a call that may have been cancelled.
const undoTimeout = time.Minute

// accept checks a spec. It returns the spec for the backend, and the rules for
// the gateway if it takes one.
func (b *servedBackend) accept(ctx context.Context, spec Spec) (Spec, *Network, error) {
	if err := b.require(ctx, spec.Requires()...); err != nil {
		return Spec{}, nil, err
	}
	network := spec.Policy.Network
	if network.Mode == NetworkOpen && len(network.Deny) > 0 {
		return Spec{}, nil, Errorf(CodeInvalid, `nothing would enforce network.deny on an open network; use mode = "allowlist"`)
	}
	if _, err := hostrule.Parse(network.Allow, network.Deny); err != nil {
		return Spec{}, nil, Errorf(CodeInvalid, "%w", err)
	}
	inner := b.withoutGateway(spec)
	if inner.Policy.Network.Mode == network.Mode {
		return spec, nil, nil
	}
	if !filepath.IsAbs(b.config.Home) {
		return Spec{}, nil, Errorf(CodeInvalid, "an allowlist is kept in sbx's folder, but %q is not an absolute path; set SBX_HOME to one", b.config.Home)
	}
	return inner, &network, b.require(ctx, CapNetworkNone)
}

// withoutGateway returns the part of a spec that a probed backend carries out.
func (b *servedBackend) withoutGateway(spec Spec) Spec {
	b.mu.Lock()
	defer b.mu.Unlock()
	if spec.Policy.Network.Mode == NetworkAllowlist && b.host.Support(CapNetworkAllowlist).byGateway {
		spec.Policy.Network = Network{Mode: NetworkNone}
	}
	return spec
}

// gatewayOf returns the folder of the caller's sandbox if rules are in force
// there. Finding none costs one failed open.
func (b *servedBackend) gatewayOf(ref Ref) (folder gateway.Folder, found bool, err error) {
	if !filepath.IsAbs(b.config.Home) {
		return "", false, nil
	}
	folder = gateway.FolderOf(b.config.Home, ref.ID)
	record, err := folder.Record()
	if err != nil {
		return "", false, fmt.Errorf("reading the sandbox's allowlist: %w", err)
	}
	return folder, record != nil && record.Owner == ref.Owner && !record.Suspended, nil
}

// holdGateway returns a nil hold if there is no folder or it is another
// owner's, and a nil record if the folder has none that can be read.
func (b *servedBackend) holdGateway(ctx context.Context, ref Ref, create bool) (*gateway.Hold, *gateway.Record, error) {
	if !filepath.IsAbs(b.config.Home) {
		return nil, nil, nil
	}
	held, err := gateway.FolderOf(b.config.Home, ref.ID).Hold(ctx, create)
	if err != nil {
		return nil, nil, fmt.Errorf("opening the folder of the sandbox's gateway: %w", err)
	}
	if held == nil {
		return nil, nil, nil
	}
	record, err := held.Record()
	switch {
	case errors.Is(err, gateway.ErrDamaged):
		return held, nil, nil
	case err != nil:
		held.Release()
		return nil, nil, fmt.Errorf("reading the sandbox's allowlist: %w", err)
	case record != nil && record.Owner != ref.Owner:
		held.Release()
		return nil, nil, nil
	}
	return held, record, nil
}

func endGateway(ctx context.Context, held *gateway.Hold) error {
	if err := held.End(ctx); err != nil {
		return fmt.Errorf("ending the sandbox's gateway: %w", err)
	}
	return nil
}

// underRules runs a Create or an Update with no rules in force, and then puts
// rules in force unless they are nil. If it has made a sandbox whose first
// gateway will not start, it calls undo.
func (b *servedBackend) underRules(ctx context.Context, ref Ref, rules *Network, change func() (Sandbox, error), undo func(context.Context) error) (Sandbox, error) {
	held, old, err := b.holdGateway(ctx, ref, rules != nil)
	if err != nil {
		return Sandbox{}, err
	}
	if held == nil {
		sandbox, err := change()
		if err == nil && rules != nil {
			err = Errorf(CodeDenied, "the gateway of sandbox %s has another owner", ref.ID)
		}
		return sandbox, err
	}
	defer held.Release()
	if err := suspend(ctx, held, old); err != nil {
		return Sandbox{}, err
	}

	sandbox, err := change()
	if code := CodeOf(err); old != nil && !old.Suspended && (code == CodeInvalid || code == CodeUnsupported) {
		// The backend turned the request down, so the sandbox is as it was.
		if held.Save(*old) == nil {
			_ = b.ensureGateway(ctx, held, ref) // if it is needed and missing, Inspect says so
		}
	}
	switch {
	case err != nil:
		return Sandbox{}, err
	case rules == nil:
		return sandbox, held.Remove()
	}

	ref.BackendID = sandbox.BackendID
	record := gateway.Record{Owner: ref.Owner, Allow: rules.Allow, Deny: rules.Deny}
	if old == nil || !old.SameRules(record) {
		err = held.ForgetRefusals()
	}
	if err = errors.Join(err, held.Save(record)); err == nil {
		err = b.ensureGateway(ctx, held, ref)
	}
	if err != nil && old == nil && undo != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		err = errors.Join(err, endGateway(ctx, held), undo(ctx), held.Remove())
	}
	return sandbox, err
}

// suspend takes a record's rules out of force, and cuts their connections.
func suspend(ctx context.Context, held *gateway.Hold, record *gateway.Record) error {
	if record != nil {
		suspended := *record
		suspended.Suspended = true
		if err := held.Save(suspended); err != nil {
			return fmt.Errorf("suspending the sandbox's allowlist: %w", err)
		}
	}
	return endGateway(ctx, held)
}

func (b *servedBackend) stop(ctx context.Context, ref Ref) (Sandbox, error) {
	stopper, err := optional[Stopper](ctx, b, CapStop)
	if err != nil {
		return Sandbox{}, err
	}
	held, _, err := b.holdGateway(ctx, ref, false)
	if err != nil {
		return Sandbox{}, err
	}
	if held != nil {
		defer held.Release()
		if err := endGateway(ctx, held); err != nil {
			return Sandbox{}, err
		}
	}
	return stopper.Stop(ctx, ref)
}

func (b *servedBackend) start(ctx context.Context, ref Ref) (Sandbox, error) {
	held, record, err := b.holdGateway(ctx, ref, false)
	if err != nil {
		return Sandbox{}, err
	}
	if held != nil {
		defer held.Release()
	}
	stopper, cannotStart := optional[Stopper](ctx, b, CapStop)
	if record == nil || record.Suspended {
		if cannotStart != nil {
			return Sandbox{}, cannotStart
		}
		return stopper.Start(ctx, ref)
	}

	sandbox, err := b.Inspect(ctx, ref)
	if err == nil && sandbox.Status != StatusRunning {
		// The last gateway may not have noticed yet that the sandbox ended.
		err = errors.Join(cannotStart, endGateway(ctx, held))
	}
	if err == nil && cannotStart == nil {
		sandbox, err = stopper.Start(ctx, ref)
	}
	if err != nil {
		return Sandbox{}, err
	}
	ref.BackendID = sandbox.BackendID
	return sandbox, b.ensureGateway(ctx, held, ref)
}

func (b *servedBackend) destroy(ctx context.Context, req DestroyRequest) error {
	held, _, err := b.holdGateway(ctx, req.Ref, false)
	if err != nil {
		return err
	}
	if held == nil {
		return b.Destroy(ctx, req)
	}
	defer held.Release()
	if err := endGateway(ctx, held); err != nil {
		return err
	}
	if err := b.Destroy(ctx, req); err != nil {
		return err
	}
	return held.Remove()
}

// withGatewayHealth adds a dead gateway to what a backend saw.
func (b *servedBackend) withGatewayHealth(sandbox Sandbox, owner string) Sandbox {
	if sandbox.Status != StatusRunning || checkName("sandbox id", sandbox.ID) != nil {
		return sandbox
	}
	folder, found, err := b.gatewayOf(Ref{ID: sandbox.ID, Owner: owner})
	running := false
	if found {
		running, err = folder.Running()
	}
	problem := "its gateway is not running, so it has no network"
	switch {
	case err != nil:
		problem = err.Error()
	case !found, running:
		return sandbox
	}
	sandbox.Impaired = strings.TrimPrefix(sandbox.Impaired+"; "+problem, "; ")
	return sandbox
}

// prepareExec points a command at its sandbox's gateway, if it has one, and
// restarts a dead one.
func (b *servedBackend) prepareExec(ctx context.Context, ref Ref, req *ExecRequest) error {
	folder, found, err := b.gatewayOf(ref)
	if !found {
		return err
	}
	req.Env = withProxyVariables(req.Env, req.Secrets)
	if running, err := folder.Running(); running || err != nil {
		return err
	}
	held, record, err := b.holdGateway(ctx, ref, false)
	if held == nil {
		return err
	}
	defer held.Release()
	if record == nil || record.Suspended {
		return nil
	}
	return b.ensureGateway(ctx, held, ref)
}

// withProxyVariables adds the variables that a command does not set itself.
func withProxyVariables(own map[string]string, secrets []string) map[string]string {
	// ALL_PROXY is not SOCKS, for which some clients need a library or fail.
	proxy := "http://127.0.0.1:" + strconv.Itoa(gatewayPort)
	env := map[string]string{"NODE_USE_ENV_PROXY": "1"}
	for upper, value := range map[string]string{
		"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "ALL_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1",
	} {
		// Programs differ in which spelling they prefer, so one stands for both.
		lower := strings.ToLower(upper)
		for _, name := range []string{upper, lower} {
			if given, ok := own[name]; ok {
				value = given
			}
		}
		if !slices.Contains(secrets, upper) && !slices.Contains(secrets, lower) {
			env[upper], env[lower] = value, value
		}
	}
	maps.Copy(env, own)
	return env
}
