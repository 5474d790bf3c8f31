package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

// The keys of a sandbox's metadata, which E2B never lets change.
const (
	keyID        = "sbx_id"
	keyOwner     = "sbx_owner"
	keyName      = "sbx_name"
	keyAttempt   = "sbx_attempt" // tells the results of repeated creates apart
	keyCreated   = "sbx_created" // E2B's own start time moves at each resume
	keyTemplate  = "sbx_template"
	keyUser      = "sbx_user"
	keyAutoPause = "sbx_auto_pause"
	keyKeeps     = "sbx_keeps_files"
	keyLifetime  = "sbx_first_lifetime"
	keyPorts     = "sbx_first_ports"
	keyHeaders   = "sbx_first_headers"
)

const (
	workspace = "/workspace"

	// defaultLifetime is the longest run that every E2B plan allows.
	defaultLifetime = time.Hour
)

// notes hold a sandbox's mutable settings, for which E2B has no place.
type notes struct {
	Of       string       `json:"of"`
	Lifetime sdk.Lifetime `json:"lifetime,omitzero"`
	Ports    []sdk.Port   `json:"ports,omitempty"`
	Started  time.Time    `json:"started,omitzero"` // the latest run that sbx began, by E2B's clock

	// E2B does not say why a sandbox is paused. It has timed out unless sbx stopped it, or the pause
	// came before the timeout that sbx set, which renewals only move later.
	Stopped bool      `json:"stopped,omitempty"`
	Timeout time.Time `json:"timeout,omitzero"`

	Credentials credentialSettings `json:"credentials,omitzero"`
}

// machine is one of sbx's sandboxes at E2B.
type machine struct {
	control.Sandbox
	notes notes

	defaultDomain string // for a sandbox that names none
}

// withNotes falls back on the metadata. sbx lacks notes only if the create was interrupted.
func withNotes(sandbox control.Sandbox, text string) machine {
	m := machine{Sandbox: sandbox}
	if json.Unmarshal([]byte(text), &m.notes) != nil || m.notes.Of != sandbox.ID {
		m.notes = notes{Of: sandbox.ID}
		_ = json.Unmarshal([]byte(sandbox.Metadata[keyLifetime]), &m.notes.Lifetime) // else the default holds
		_ = json.Unmarshal([]byte(sandbox.Metadata[keyPorts]), &m.notes.Ports)
		_ = json.Unmarshal([]byte(sandbox.Metadata[keyHeaders]), &m.notes.Credentials)
		m.notes.Timeout = m.created().Add(cmp.Or(m.notes.Lifetime.KeepAlive, m.notes.Lifetime.TTL, defaultLifetime))
	}
	return m
}

func encode[Value notes | sdk.Lifetime | []sdk.Port | credentialSettings](value Value) string {
	text, _ := json.Marshal(value) // these types cannot fail
	return string(text)
}

func (m machine) user() string     { return cmp.Or(m.Metadata[keyUser], defaultUser) }
func (m machine) autoPauses() bool { return m.Metadata[keyAutoPause] == "true" }

// keepsFiles reports whether E2B pauses the sandbox at its timeout, instead of deleting it.
func (m machine) keepsFiles() bool { return m.autoPauses() || m.Metadata[keyKeeps] == "true" }

func (m machine) created() time.Time {
	if created, err := time.Parse(time.RFC3339Nano, m.Metadata[keyCreated]); err == nil {
		return created
	}
	return m.StartedAt
}

// deadline is when the ttl runs out, or zero.
func (m machine) deadline() time.Time {
	if m.notes.Lifetime.TTL == 0 {
		return time.Time{}
	}
	return m.created().Add(m.notes.Lifetime.TTL)
}

// remaining is how long the sandbox may run from now, if it is not used again.
func (m machine) remaining() time.Duration {
	// The margin lets one renewal serve several calls.
	keep := m.notes.Lifetime.KeepAlive
	idle := max(keep+min(keep/10, time.Minute), control.ShortestExtension)
	switch deadline := m.deadline(); {
	case keep == 0 && deadline.IsZero():
		return defaultLifetime
	case keep == 0:
		return time.Until(deadline)
	case deadline.IsZero():
		return idle
	default:
		return min(idle, time.Until(deadline))
	}
}

// expiry says why a paused sandbox has expired, or is empty.
func (m machine) expiry() string {
	switch deadline := m.deadline(); {
	case !m.Paused():
		return ""
	case !deadline.IsZero() && time.Now().After(deadline):
		return fmt.Sprintf("its ttl of %s is over", m.notes.Lifetime.TTL)
	case m.outdated():
		return onlyEarlierFiles
	case m.timedOut():
		return "its timeout ran out"
	default:
		return ""
	}
}

const onlyEarlierFiles = "its timeout ran out, and E2B has only its files from an earlier stop"

// outdated reports whether a paused sandbox's image is from before its latest run. When a sandbox
// expires, E2B keeps the image of an earlier pause and reports it as paused.
func (m machine) outdated() bool {
	return !m.keepsFiles() && m.StartedAt.Before(m.notes.Started) && m.EndAt.Before(m.notes.Started)
}

// timedOut reports whether a sandbox was paused only so that its work can be saved. Under auto_pause
// a timeout is a stop.
func (m machine) timedOut() bool {
	n := m.notes
	return m.keepsFiles() && !m.autoPauses() && !n.Stopped && !n.Timeout.IsZero() && !m.EndAt.Before(n.Timeout.Add(-time.Second))
}

func (m machine) report() sdk.Sandbox {
	s := sdk.Sandbox{
		ID: m.Metadata[keyID], BackendID: m.ID, Name: m.Metadata[keyName], Status: sdk.StatusRunning, WorkspacePath: workspace,
		CreatedAt: m.created(), ExpiresAt: m.deadline(), Notes: encode(m.notes), Ports: m.endpoints(),
	}
	if m.Paused() {
		s.Status = sdk.StatusStopped
	} else if m.lacksValues() {
		s.Impaired = "its credentials were taken away for a stop or a snapshot"
	}
	switch {
	case m.expiry() != "":
		s.Cause, s.Detail = sdk.CauseExpired, m.expiry()
	case m.autoPauses():
		// A timeout only pauses it, which looks the same as a requested stop.
	case m.Paused():
		s.Cause = sdk.CauseRequested
	default:
		s.ExpiresAt = m.EndAt
	}
	return s
}

// findByID returns the sandboxes of any owner that have ref's id. The one in use comes first,
// since duplicates never get their full lifetime.
func (b *backend) findByID(ctx context.Context, ref sdk.Ref) ([]control.Sandbox, error) {
	found, err := b.api.List(ctx, keyID, ref.ID)
	if err != nil {
		return nil, fmt.Errorf("searching for the sandbox: %w", err)
	}
	slices.SortFunc(found, latestEndFirst)
	if slices.ContainsFunc(found, func(s control.Sandbox) bool { return s.ID == ref.BackendID }) {
		return found, nil
	}
	// A list can miss a sandbox that a GET finds.
	hinted, ok, err := b.get(ctx, ref.BackendID, ref)
	if ok {
		found = slices.Insert(found, 0, hinted)
	}
	return found, err
}

func latestEndFirst(a, b control.Sandbox) int { return b.EndAt.Compare(a.EndAt) }

// get reports whether E2B's id names a sandbox with ref's id.
func (b *backend) get(ctx context.Context, id string, ref sdk.Ref) (control.Sandbox, bool, error) {
	if !control.ValidID(id) {
		return control.Sandbox{}, false, nil
	}
	sandbox, err := b.api.Get(ctx, id)
	if control.StatusOf(err) == http.StatusNotFound {
		return sandbox, false, nil
	}
	return sandbox, err == nil && sandbox.Metadata[keyID] == ref.ID, err
}

// find returns a sandbox without resuming it. One that runs only to be read counts as paused.
func (b *backend) find(ctx context.Context, ref sdk.Ref) (machine, error) {
	read := b.journal.readSession(ref.ID).isActive()
	m, err := b.findActual(ctx, ref)
	if read || b.journal.readSession(ref.ID).isActive() {
		m.State = control.StatePaused
	}
	return m, err
}

// findActual is find, but returns the state that E2B reports.
func (b *backend) findActual(ctx context.Context, ref sdk.Ref) (machine, error) {
	sandbox, ok, err := b.get(ctx, ref.BackendID, ref)
	if err == nil && !ok {
		var found []control.Sandbox
		found, err = b.findByID(ctx, sdk.Ref{ID: ref.ID})
		if i := slices.IndexFunc(found, ownedBy(ref.Owner)); i >= 0 {
			sandbox, ok, err = b.get(ctx, found[i].ID, ref)
		}
	}
	if err == nil && (!ok || !ownedBy(ref.Owner)(sandbox)) {
		err = sdk.Errorf(sdk.CodeNotFound, "E2B has no sandbox %s", ref.ID)
	}
	m := withNotes(sandbox, ref.Notes)
	m.defaultDomain = b.domain
	return m, err
}

// findRunning is [sdk.CodeDied] for a sandbox that is paused or missing.
func (b *backend) findRunning(ctx context.Context, ref sdk.Ref) (machine, error) {
	m, err := b.find(ctx, ref)
	switch {
	case sdk.CodeOf(err) == sdk.CodeNotFound:
		err = sdk.Errorf(sdk.CodeDied, "%w", err)
	case err == nil && m.Paused():
		err = errPaused()
	}
	return m, err
}

func ownedBy(owner string) func(control.Sandbox) bool {
	return func(s control.Sandbox) bool { return s.Metadata[keyOwner] == owner }
}

func (b *backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	m, err := b.find(ctx, ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	return m.report(), nil
}

func (b *backend) List(ctx context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	found, err := b.api.List(ctx, keyOwner, req.Owner)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(found, latestEndFirst)
	var sandboxes []sdk.Sandbox
	seen := map[string]bool{"": true}
	for _, sandbox := range found {
		if id := sandbox.Metadata[keyID]; !seen[id] {
			seen[id] = true
			if b.journal.readSession(id).isActive() {
				sandbox.State = control.StatePaused
			}
			// Without the notes, report no expiry: an update may have changed the lifetime.
			report := machine{Sandbox: sandbox}.report()
			report.Notes, report.Cause = "", ""
			sandboxes = append(sandboxes, report)
		}
	}
	return sandboxes, nil
}
