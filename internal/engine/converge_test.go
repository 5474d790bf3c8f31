package engine_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A scenario is one command, and the state that it starts from.
type scenario struct {
	name    string
	prepare func(*harness)
	command func(*harness, context.Context) error

	// reaches are calls that the command must make, or the scenario is not what its name says.
	reaches []string

	edited   bool // the sandbox has an edit that must survive
	destroys bool // another destroy follows, instead of an apply
}

func (h *harness) configure(body string) { h.write("sbx.hcl", withSource(body)) }

func (h *harness) create(body string) {
	h.write("src/shared.txt", "first")
	h.configure(body)
	h.must(h.apply(h.t.Context()))
}

const edit = "edited in the sandbox"

// editSandbox changes a file that the host has too, so that a sync can overwrite it.
func (h *harness) editSandbox() {
	workspace := h.backend.State(h.backend.SandboxIDs()[0]).HostPath
	h.must(os.WriteFile(filepath.Join(workspace, "shared.txt"), []byte(edit), 0o644))
}

func scenarios() []scenario {
	const (
		sealed = `
			secrets      = { TOKEN = "one" }
			setup_policy = policy.online
			setup "deps" { run = "echo made >made.txt" }
			lifecycle { snapshot = "after_setup" }
		}
		policy "online" {
			network { mode = "open" }`
		hostPort = `port "web" {
			port      = 80
			host_port = 8080
		}`
	)
	restore := func(h *harness, ctx context.Context) error {
		_, err := run.Restore(ctx, h.open(), "box", "saved", false)
		return err
	}
	snapshotted := func(body string) func(*harness) {
		return func(h *harness) {
			h.create(body)
			_, err := snapshot.Create(h.t.Context(), h.open(), "box", "saved")
			h.must(err)
		}
	}
	return []scenario{
		{name: "create", command: (*harness).apply, reaches: []string{"Create", "Upload", "Exec", "Snapshot", "Update", "SetSecrets"}, prepare: func(h *harness) {
			h.write("src/shared.txt", "first")
			h.configure(sealed)
		}},
		{name: "update", command: (*harness).apply, reaches: []string{"Update", "Upload", "SetSecrets"}, edited: true, prepare: func(h *harness) {
			h.create(`secrets = { TOKEN = "one" }`)
			h.write("src/shared.txt", "second")
			h.configure("secrets = { TOKEN = \"two\" }\nconfig \"localproc\" { flags = \"new\" }")
		}},
		{name: "replace, destroying first", command: (*harness).apply, reaches: []string{"Destroy", "Create"}, edited: true, prepare: func(h *harness) {
			h.create("")
			h.configure(`config "localproc" { image = "new" }`)
		}},
		{name: "replace, creating first", command: restore, reaches: []string{"Stop", "Create", "Destroy"}, edited: true, prepare: snapshotted(hostPort)},
		{name: "restore", command: restore, reaches: []string{"Create"}, prepare: func(h *harness) {
			snapshotted("")(h)
			h.must(h.destroy(h.t.Context()))
		}},
		{name: "destroy", command: (*harness).destroy, reaches: []string{"Destroy"}, edited: true, destroys: true, prepare: func(h *harness) { h.create("") }},
	}
}

// isChange reports whether a call can change anything on the backend.
func isChange(call enginetest.Call) bool {
	return !enginetest.Every("Describe", "Configure", "Probe", "Review", "Inspect", "Snapshots", "Jobs",
		"ConnectFiles", "Stat", "Survey", "ReadFile")(call)
}

func isRead(call enginetest.Call) bool { return !isChange(call) }

// A fault is injected into each of the calls that it applies to, one run at a time.
type fault struct {
	name    string
	applies enginetest.Match
	step    int // 1 leaves out none of those calls
	make    func(cancel func()) enginetest.Fault
}

func faults() []fault {
	failBefore := func(func()) enginetest.Fault { return enginetest.FailBefore(enginetest.ErrOutage) }
	failAfter := func(func()) enginetest.Fault { return enginetest.FailAfter(enginetest.ErrOutage) }
	// Reads are most of the calls, so a short run takes a sample of them.
	failStep, cancelStep := 1, 1
	if testing.Short() {
		failStep, cancelStep = 4, 5
	}
	return []fault{
		// A read has no effect to come before or after.
		{"a read fails", isRead, failStep, failBefore},
		{"a read is cancelled", isRead, cancelStep, enginetest.CancelBefore},
		{"a change fails before its effect", isChange, 1, failBefore},
		{"a change fails after its effect", isChange, 1, failAfter},
		{"a change is cancelled before its effect", isChange, 1, enginetest.CancelBefore},
		{"a change is cancelled after its effect", isChange, 1, enginetest.CancelAfter},
	}
}

func TestOneMoreCommandConvergesAfterAnyFault(t *testing.T) {
	for _, s := range scenarios() {
		for _, f := range faults() {
			t.Run(s.name+"/"+f.name, func(t *testing.T) {
				t.Parallel()
				// The number of reads depends on files' timestamps, so it is not counted beforehand.
				for n, injected := 1, true; injected; n += f.step {
					injected = false
					t.Run(strconv.Itoa(n), func(t *testing.T) { s.run(newHarness(t), f, n, &injected) })
				}
			})
		}
	}
}

// run injects the fault into its nth call, and reports whether the command made that many.
func (s scenario) run(h *harness, f fault, n int, injected *bool) {
	t := h.t
	if s.prepare(h); s.edited {
		h.editSandbox()
	}
	h.restart()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var methods []string
	nth := enginetest.Nth(n)
	remove := h.backend.Inject(func(call enginetest.Call) bool {
		methods = append(methods, call.Method)
		hit := f.applies(call) && nth(call)
		if hit {
			*injected = true
			t.Logf("the fault is in the last of %v", methods)
		}
		return hit
	}, f.make(cancel))
	err := s.command(h, ctx)
	remove()
	h.restart()

	switch t.Logf("the command returned: %v", err); {
	case !*injected:
		h.must(err)
		for _, method := range s.reaches {
			if !slices.Contains(methods, method) {
				t.Errorf("the command never calls %s, only %v", method, methods)
			}
		}
	case s.destroys:
		h.must(h.destroy(t.Context()))
	default:
		h.must(h.apply(t.Context()))
	}
	s.requireConverged(h)
}

func (s scenario) requireConverged(h *harness) {
	t := h.t
	planned := h.plan(provision.Options{Destroy: s.destroys})
	recorded, err := h.open().Snapshots(t.Context())
	h.must(err)
	for _, change := range planned.Changes {
		t.Errorf("the plan still has %s of %s: %s %v", change.Action, change.Address, change.Reason, change.Attributes)
	}
	var sandboxes, snapshots []string
	for _, record := range planned.Records {
		sandboxes = append(sandboxes, record.ID)
	}
	for _, taken := range recorded {
		snapshots = append(snapshots, taken.ID)
	}
	if held := h.backend.SandboxIDs(); !slices.Equal(held, sandboxes) || len(held) > 1 || s.destroys != (len(held) == 0) {
		t.Fatalf("the backend has the sandboxes %v, and state has %v", held, sandboxes)
	}
	if slices.Sort(snapshots); !slices.Equal(h.backend.SnapshotIDs(), snapshots) {
		t.Errorf("the backend has the snapshots %v, and state has %v", h.backend.SnapshotIDs(), snapshots)
	}
	var places []string
	for _, entry := range h.savedWork() {
		places = append(places, t.TempDir())
		_, err := work.PullSaved(t.Context(), h.open(), entry.ID, places[len(places)-1], work.PullOptions{})
		h.must(err)
	}
	for _, record := range planned.Records {
		held := h.backend.State(record.ID)
		if held.Status != sdk.StatusRunning || !held.Spec.Equal(record.Spec.ForBackend()) || len(held.Secrets) != len(record.Spec.Secrets) {
			t.Errorf("the backend has %+v, and state has %+v", held, record.Spec)
		}
		places = append(places, held.HostPath)
	}
	hasEdit := func(dir string) bool {
		content, _ := os.ReadFile(filepath.Join(dir, "shared.txt"))
		return string(content) == edit
	}
	if s.edited && !slices.ContainsFunc(places, hasEdit) {
		t.Error("the edit is neither in the sandbox nor saved")
	}
}
