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

// accept checks a spec. It returns the spec for the backend, and the record
// for the gateway if it takes one.
func (b *servedBackend) accept(ctx context.Context, spec Spec) (Spec, *gateway.Record, error) {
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
	inner, record := b.split(spec)
	if record == nil {
		return spec, nil, nil
	}
	if !filepath.IsAbs(b.config.Home) {
		return Spec{}, nil, Errorf(CodeInvalid, "allowlists, ports and links are kept in sbx's folder, but %q is not an absolute path; set SBX_HOME to one", b.config.Home)
	}
	if err := checkPortsAndLinks(*record); err != nil || !record.Allowlist {
		return inner, record, err
	}
	return inner, record, b.require(ctx, CapNetworkNone)
}

// split returns the part of a spec that a probed backend carries out, and the
// gateway's part, which is nil if there is none.
func (b *servedBackend) split(spec Spec) (Spec, *gateway.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.host == nil {
		return spec, nil
	}
	network := spec.Policy.Network
	record := gateway.Record{SharedLoopback: network.Mode == NetworkOpen && b.host.OpenSharesLoopback}
	if network.Mode == NetworkAllowlist && b.host.Support(CapNetworkAllowlist).byGateway {
		record.Allowlist, record.Allow, record.Deny = true, network.Allow, network.Deny
		spec.Policy.Network = Network{Mode: NetworkNone}
	}
	if b.host.Support(CapPorts).byGateway {
		record.Ports = mapSlice(spec.Ports, func(p Port) gateway.Port {
			return gateway.Port{Name: p.Name, Port: p.Port, HostPort: p.HostPort, Free: p.HostPort == 0}
		})
		spec.Ports = nil
	}
	if b.host.Support(CapLinks).byGateway {
		record.Links = mapSlice(spec.Links, func(l Link) gateway.Link { return gateway.Link(l) })
		spec.Links = nil
	}
	if !record.Allowlist && len(record.Ports)+len(record.Links) == 0 {
		return spec, nil
	}
	return spec, &record
}

// gatewayOf returns the folder of the caller's sandbox, and its record if that
// is in force. Finding none costs one failed open.
func (b *servedBackend) gatewayOf(ref Ref) (gateway.Folder, *gateway.Record, error) {
	if !filepath.IsAbs(b.config.Home) {
		return "", nil, nil
	}
	folder := gateway.FolderOf(b.config.Home, ref.ID)
	record, err := folder.Record()
	if err != nil {
		return "", nil, fmt.Errorf("reading the record of the sandbox's gateway: %w", err)
	}
	if record == nil || record.Owner != ref.Owner || record.Suspended {
		return "", nil, nil
	}
	return folder, record, nil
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
		return nil, nil, fmt.Errorf("reading the record of the sandbox's gateway: %w", err)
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
func (b *servedBackend) underRules(ctx context.Context, ref Ref, rules *gateway.Record, change func() (Sandbox, error), undo func(context.Context) error) (Sandbox, error) {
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
	if rules != nil {
		if err := b.admit(held, *rules, old); err != nil {
			return Sandbox{}, err
		}
	}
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
	record := *rules
	record.Owner = ref.Owner
	if old != nil {
		record.KeepChoices(*old)
	}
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
			return fmt.Errorf("suspending the sandbox's gateway: %w", err)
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

// withGateway adds a gateway's ports, or its death, to what a backend saw.
func (b *servedBackend) withGateway(sandbox Sandbox, owner string) Sandbox {
	if checkName("sandbox id", sandbox.ID) != nil {
		return sandbox
	}
	folder, record, err := b.gatewayOf(Ref{ID: sandbox.ID, Owner: owner})
	running := false
	if record != nil {
		sandbox = withEndpoints(sandbox, *record)
		running, err = folder.Running()
	}
	var problem string
	switch {
	case sandbox.Status != StatusRunning:
		return sandbox
	case err != nil:
		problem = err.Error()
	case record == nil, running:
		return sandbox
	case record.Allowlist:
		problem = "its gateway is not running, so it has no network"
	default:
		problem = "its gateway is not running, so its ports and links are closed"
	}
	sandbox.Impaired = strings.TrimPrefix(sandbox.Impaired+"; "+problem, "; ")
	return sandbox
}

// prepareExec points commands at their sandbox's gateway, if it has an
// allowlist, and restarts a dead gateway.
func (b *servedBackend) prepareExec(ctx context.Context, ref Ref, commands ...*ExecRequest) error {
	folder, record, err := b.gatewayOf(ref)
	if record == nil {
		return err
	}
	if record.Allowlist {
		for _, req := range commands {
			req.Env = withProxyVariables(req.Env, req.Secrets)
		}
	}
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
