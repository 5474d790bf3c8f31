package conformance_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

type faultyPlugin struct {
	sdk.Plugin
	fault string
}

type backend interface {
	sdk.Backend
	sdk.Reviewer
	sdk.Stopper
	sdk.FileKeeper
	sdk.Updater
	sdk.Collector
	sdk.CacheKeeper
	sdk.Snapshotter
}

// remoteSettings give localproc the parts of a remote backend that it lacks.
type remoteSettings struct {
	Service string `json:"service"` // a folder with a file of labels for each sandbox
	Key     string `json:"key"`
	DownIf  string `json:"down_if"` // the backend is unreachable while this exists
}

func (p faultyPlugin) Describe(ctx context.Context) (sdk.Description, error) {
	description, err := p.Plugin.Describe(ctx)
	description.BackendSchema = append(description.BackendSchema, sdk.Attribute{Name: "key", Type: sdk.TypeString, Sensitive: true})
	return description, err
}

func (p faultyPlugin) Configure(ctx context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	b := &faultyBackend{fault: p.fault, home: req.Home}
	remote := maps.Clone(req.Settings)
	delete(remote, "unconfined")
	if err := remote.Decode(&b.remoteSettings); err != nil {
		return nil, err
	}
	whole := req
	req.Settings = maps.Clone(req.Settings)
	maps.DeleteFunc(req.Settings, func(name string, _ json.RawMessage) bool { return remote[name] != nil })
	sound, err := p.Plugin.Configure(ctx, req)
	if err != nil {
		return nil, err
	}
	b.backend = sound.(backend)
	if strings.HasPrefix(p.fault, keeperPrefix) {
		return &faultyKeeper{faultyBackend: b, config: whole}, nil
	}
	return b, nil
}

// faultyBackend behaves correctly under a fault that it does not know, such as "none".
type faultyBackend struct {
	backend
	remoteSettings
	fault, home string

	owners   sync.Map // by id, of what this process has created
	secrets  sync.Map // by id
	services sync.Map // the last request, by id
	started  sync.Map // by id, of what Start was called for
	commands atomic.Int32
}

const (
	declined = "it was told to decline"
	again    = "-again" // ends the id of a duplicate
)

// outage is the error of a backend that is down, which one fault replaces.
func (b *faultyBackend) outage(fault string, instead error) (down bool, err error) {
	if _, err := os.Stat(b.DownIf); err != nil {
		return false, nil
	}
	if b.fault == fault {
		return true, instead
	}
	return true, sdk.Errorf(sdk.CodeUnavailable, "nothing answers")
}

func (b *faultyBackend) label(id, text string) error {
	return os.WriteFile(filepath.Join(b.Service, id), []byte("id="+id+" "+text), 0o600)
}

func (b *faultyBackend) Probe(ctx context.Context) (sdk.Host, error) {
	host, err := b.backend.Probe(ctx)
	if _, statErr := os.Stat(python); err == nil && statErr == nil {
		host.Capabilities[sdk.CapInterpreter] = sdk.Supported("python3")
	}
	if capability, ok := strings.CutPrefix(b.fault, "declines-"); ok && err == nil {
		host.Capabilities[sdk.Capability(capability)] = sdk.Unsupported(declined, "")
	}
	if b.fault == "shares-processes-with-services" && err == nil {
		host.Capabilities[sdk.CapServiceIsolation] = sdk.Supported("nothing")
	}
	if b.fault == "intercepts-nothing" && err == nil {
		host.Capabilities[sdk.CapNetworkTransparent] = sdk.Supported("nothing")
	}
	if b.fault == "ignores-the-path" && err == nil {
		host.Capabilities[sdk.CapWorkspacePath] = sdk.Supported("nothing")
	}
	if b.fault == "publishes-nothing" && err == nil {
		host.Capabilities[sdk.CapPortHostIP] = sdk.Supported("nothing")
	}
	if b.fault == "shows-its-key" {
		host.Scope += b.Key
	}
	return host, err
}

func (b *faultyBackend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	gone := sdk.Errorf(sdk.CodeNotFound, "there is no such sandbox")
	if down, err := b.outage("reads-an-outage-as-gone", gone); down {
		return sdk.Sandbox{}, err
	}
	owner, known := b.owners.Load(ref.ID)
	if b.fault == "ignores-owners" && known {
		ref.Owner = owner.(string)
	}
	found, err := b.backend.Inspect(ctx, ref)
	switch {
	case b.fault == "remembers-only-in-memory" && !known, b.fault == "trusts-the-backend-id" && ref.BackendID != found.BackendID:
		return sdk.Sandbox{}, gone
	case b.fault == "notes-secrets":
		found.Notes += b.secretsOf(ref)
	}
	return found, err
}

func (b *faultyBackend) secretsOf(ref sdk.Ref) string {
	held, _ := b.secrets.Load(ref.ID)
	return fmt.Sprint(held)
}

func (b *faultyBackend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	if b.fault == "updates-nothing" {
		return b.Inspect(ctx, req.Ref)
	}
	if b.fault == "cuts-all-on-update" {
		_, _ = b.Stop(ctx, req.Ref)
	}
	return b.backend.Update(ctx, req)
}

func (b *faultyBackend) withRuntime(ctx context.Context, ref sdk.Ref, use func(sdk.Runtime) error) error {
	rt, err := b.backend.Connect(ctx, ref)
	if err != nil {
		return err
	}
	defer rt.Close()
	return use(rt)
}

func (b *faultyBackend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	b.started.Store(ref.ID, true)
	switch folder := filepath.Join(b.home, "gateway", ref.ID); b.fault { // if these fail, so does the test
	case "loses-its-log":
		_ = os.Remove(filepath.Join(folder, "log.json"))
	case "takes-the-wildcard-for-all":
		rules, _ := os.ReadFile(filepath.Join(folder, "rules.json"))
		_ = os.WriteFile(filepath.Join(folder, "rules.json"), []byte(strings.Replace(string(rules), `"*"`, `"*","127.0.0.0/8"`, 1)), 0o600)
	}
	found, err := b.backend.Start(ctx, ref)
	if service, ok := b.services.Load(ref.ID); ok && err == nil && b.fault == "keeps-services-through-a-stop" {
		err = b.withRuntime(ctx, ref, func(rt sdk.Runtime) error { return rt.StartService(ctx, service.(sdk.ServiceRequest)) })
	}
	return found, err
}

func (b *faultyBackend) RemoveCache(ctx context.Context, req sdk.RemoveCacheRequest) error {
	if err := b.backend.RemoveCache(ctx, req); b.fault != "pretends-to-remove-caches" {
		return err
	}
	return nil
}

func (b *faultyBackend) Snapshots(ctx context.Context, req sdk.ListRequest) ([]sdk.Snapshot, error) {
	if down, err := b.outage("", nil); down {
		return nil, err
	}
	return b.backend.Snapshots(ctx, req)
}

func (b *faultyBackend) Snapshot(ctx context.Context, req sdk.SnapshotRequest) (sdk.Snapshot, error) {
	if _, holds := b.secrets.Load(req.Ref.ID); holds && b.fault == "declines-"+string(sdk.CapSnapshotSecrets) {
		return sdk.Snapshot{}, sdk.Errorf(sdk.CodeUnsupported, declined) // the SDK leaves this refusal to the backend
	}
	if b.fault == "retakes-snapshots" {
		_ = b.RemoveSnapshot(ctx, sdk.RemoveSnapshotRequest{ID: req.ID, Owner: req.Ref.Owner})
	}
	req.Durable = req.Durable && b.fault != "holds-no-processes"
	made, err := b.backend.Snapshot(ctx, req)
	if err == nil && b.fault == "resumes-every-process" {
		var rt sdk.Runtime
		if rt, err = b.backend.Connect(ctx, req.Ref); err == nil {
			defer rt.Close()
			_, err = rt.Exec(ctx, sdk.ExecRequest{Line: "kill -CONT $(cat stopped.pid)"})
		}
	}
	return made, err
}

func (b *faultyBackend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	switch b.fault {
	case "fails-to-create":
		return sdk.Sandbox{}, sdk.Errorf(sdk.CodeInvalid, "no quota is left")
	case "recreates":
		_ = b.backend.Destroy(ctx, sdk.DestroyRequest{Ref: req.Ref})
	case "opens-the-network":
		req.Spec.Policy.Network.Mode = sdk.NetworkOpen
	case "ignores-the-level":
		req.Spec.Policy.Level = sdk.LevelWorkspaceWrite
	case "ignores-limits":
		req.Spec.Policy.Limits = sdk.Limits{}
	case "drops-guards":
		req.Spec.Mount.Guards = nil
	case "copies-nothing":
		req.Snapshot = ""
	case "ignores-names":
		req.Spec.Names = nil
	case "mounts-no-caches":
		req.Spec.Caches = nil
	case "ignores-lifetimes":
		req.Spec.Lifetime = sdk.Lifetime{}
	case "doubles-the-ttl":
		req.Spec.Lifetime.TTL *= 2
	case "expires-while-in-use":
		req.Spec.Lifetime.TTL = req.Spec.Lifetime.KeepAlive
	case "disowns-half-made-sandboxes":
		unfinished := filepath.Join(b.Service, req.Ref.ID+".unfinished")
		if os.Mkdir(unfinished, 0o700) != nil {
			return sdk.Sandbox{}, sdk.Errorf(sdk.CodeDenied, "it belongs to another owner")
		}
		defer func() { _ = os.Remove(unfinished) }() // a failure fails the check
		_ = sdk.Sleep(ctx, time.Second)              // a slow backend, so that the kill comes in time
	case "duplicates-on-retry":
		if _, err := b.Inspect(ctx, req.Ref); err == nil {
			req.Ref.ID += again
		}
	}
	made, err := b.backend.Create(ctx, req)
	if err == nil {
		made.ID = strings.TrimSuffix(made.ID, again)
		if _, known := b.owners.LoadOrStore(made.ID, req.Ref.Owner); !known {
			err = b.label(made.ID, "")
		}
	}
	if err == nil && b.fault == "closes-caches" {
		caches, _ := b.Caches(ctx) // without them the fault goes unseen, which fails the test
		for _, cache := range caches {
			_ = os.Chmod(cache.Location, 0o555)
		}
	}
	if err == nil && b.fault == "copies-job-journals" && req.Snapshot != "" {
		err = b.withRuntime(ctx, req.Ref, func(rt sdk.Runtime) error {
			_, err := rt.Exec(ctx, sdk.ExecRequest{Line: `cd "${TMPDIR:-/tmp}" && mkdir -p .sbx && touch .sbx/journal`})
			return err
		})
	}
	if err == nil && b.fault == "hands-down-secrets" && req.Snapshot != "" {
		var rt sdk.Runtime
		if rt, err = b.backend.Connect(ctx, req.Ref); err == nil {
			defer rt.Close()
			err = rt.SetSecrets(ctx, sdk.SetSecretsRequest{Secrets: map[string]string{"TOKEN": "inherited"}})
		}
	}
	return made, err
}

func (b *faultyBackend) List(ctx context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	if down, err := b.outage("reads-an-outage-as-empty", nil); down {
		return nil, err
	}
	sandboxes, err := b.backend.List(ctx, req)
	if b.fault == "lists-through-the-guest" && len(sandboxes) > 0 {
		err = b.withRuntime(ctx, sdk.Ref{ID: sandboxes[0].ID, Owner: req.Owner}, func(rt sdk.Runtime) error {
			_, err := rt.Services(ctx)
			return err
		})
	}
	if b.fault == "omits-stopped" && len(sandboxes) > 0 && sandboxes[0].Status == sdk.StatusStopped {
		sandboxes = sandboxes[1:]
	}
	return sandboxes, err
}

func (b *faultyBackend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	if down, err := b.outage("reads-an-outage-as-destroyed", nil); down {
		return err
	}
	if b.fault == "destroys-through-the-guest" {
		if err := b.withRuntime(ctx, req.Ref, func(rt sdk.Runtime) error { return rt.KillAll(ctx) }); sdk.CodeOf(err) == sdk.CodeUnavailable {
			return err
		}
	}
	var tooDeep error
	if b.fault == "destroys-by-path" {
		found, _ := b.backend.Inspect(ctx, req.Ref)
		tooDeep = walkByPath(found.HostPath)
	}
	err := b.backend.Destroy(ctx, req)
	switch {
	case errors.Is(tooDeep, syscall.ENAMETOOLONG):
		return syscall.ENAMETOOLONG
	case b.fault == "duplicates-on-retry":
		req.Ref.ID += again
		return errors.Join(err, b.backend.Destroy(ctx, req))
	case b.fault == "hides-denials" && sdk.CodeOf(err) == sdk.CodeDenied:
		return nil
	case b.fault == "fails-after-destroy":
		return sdk.Errorf(sdk.CodeInternal, "something is still attached")
	}
	return err
}

func (b *faultyBackend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	if down, err := b.outage("reads-an-outage-as-death", sdk.Errorf(sdk.CodeDied, "the sandbox has ended")); down {
		return nil, err
	}
	rt, err := b.backend.Connect(ctx, ref)
	if err != nil {
		return nil, err
	}
	return faultyRuntime{rt.(sdk.GuestClient), b, ref, b.fault}, nil
}

func (b *faultyBackend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	gone := sdk.Errorf(sdk.CodeDied, "the sandbox has ended")
	if down, err := b.outage("reads-an-outage-as-death", gone); down {
		return nil, err
	}
	switch found, _ := b.backend.Inspect(ctx, ref); {
	case b.fault == "starts-to-read":
		_, _ = b.Start(ctx, ref)
	case b.fault == "gives-up-expired-files" && found.Cause == sdk.CauseExpired:
		return nil, gone
	case b.fault == "ignores-owners":
		if owner, known := b.owners.Load(ref.ID); known {
			ref.Owner = owner.(string)
		}
	case b.fault == "reads-from-the-host" && found.Status == sdk.StatusStopped:
		rt, err := b.backend.ConnectFiles(ctx, ref)
		return hostReader{rt, found}, err
	}
	return b.backend.ConnectFiles(ctx, ref)
}
