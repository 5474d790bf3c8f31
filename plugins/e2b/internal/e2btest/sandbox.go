package e2btest

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/machine"
)

// A State is what the control plane says of a sandbox that exists.
type State string

// The states.
const (
	Running State = "running"
	Paused  State = "paused"
)

// A Sandbox is a sandbox's actual state, including what the API does not report.
type Sandbox struct {
	ID string
	// Template is the name, or for an unnamed snapshot the id.
	Template          string
	State             State
	StartedAt, EndAt  time.Time
	Metadata, EnvVars map[string]string
	AutoPause         bool
	AutoResume        bool
	// AccessToken is empty when envd is open, and TrafficToken when the other ports are.
	AccessToken, TrafficToken string
	// Egress is what the service would enforce, which is not always what it reports.
	Egress Egress
	Rules  Rules
	// StoredHeaders are those of Rules at each pause, snapshot and fork, which the service writes to its database.
	StoredHeaders []string
}

type sandbox struct {
	Sandbox
	template      *template
	firstLifetime time.Duration
	pauseMemory   bool
	network       *networkConfig
	allowInternet *bool

	machine *machine.Machine // frozen while paused, or nil if the next start is a boot
	ran     bool
	expiry  *time.Timer
	// traffic is cancelled to break the open streams.
	traffic    context.Context
	cutTraffic context.CancelFunc

	// image is from the last pause, snapshot or fork. Only a delete drops it.
	image        machine.Image
	imageRun     time.Time // the start of the run that it is from
	imageTime    time.Time
	snapshotting bool
}

// Sandboxes returns those that exist, oldest start first.
func (s *Server) Sandboxes() []Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []Sandbox
	for _, b := range s.sandboxes {
		all = append(all, b.Sandbox)
	}
	slices.SortFunc(all, func(a, b Sandbox) int { return a.StartedAt.Compare(b.StartedAt) })
	return all
}

// Elapse ages every sandbox as if that much time had passed, and expires those that are then due.
func (s *Server) Elapse(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.sandboxes {
		for _, moment := range []*time.Time{&b.StartedAt, &b.EndAt, &b.imageRun, &b.imageTime} {
			*moment = moment.Add(-d)
		}
		if b.State == Running {
			due := b.EndAt.Add(d)
			if s.expireAt(b, b.EndAt); b.State == Paused && b.AutoPause {
				b.EndAt = due // when its client, whose clock stood still, expects the pause
			}
		}
	}
}

// DeletePaused does what a member of the team might, with E2B's own tools.
func (s *Server) DeletePaused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.sandboxes {
		if b.State == Paused {
			s.kill(b)
		}
	}
}

// HoldInSnapshot shows a sandbox as it is in the middle of a snapshot, until
// release is called: lists miss it, and calls that would change it get 409.
func (s *Server) HoldInSnapshot(id string) (release func()) {
	set := func(held bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if b := s.sandboxes[id]; b != nil {
			b.snapshotting = held
		}
	}
	set(true)
	return func() { set(false) }
}

func (s *Server) token(purpose, id string) string {
	mac := hmac.New(sha256.New, []byte(s.secret))
	mac.Write([]byte(purpose + id))
	return hex.EncodeToString(mac.Sum(nil))
}

// admit gives a new sandbox an id, and boots it from an image.
func (s *Server) admit(b *sandbox, secure, public bool, image machine.Image) error {
	b.ID, b.AccessToken, b.TrafficToken, b.ran = "i"+randomID(), "", "", false
	if secure {
		b.AccessToken = s.token("envd", b.ID)
	}
	if !public {
		b.TrafficToken = s.token("traffic", b.ID)
	}
	if err := s.run(b, image, b.firstLifetime); err != nil {
		return err
	}
	s.sandboxes[b.ID] = b
	return nil
}

func (s *Server) resume(b *sandbox, lifetime time.Duration) error { return s.run(b, b.image, lifetime) }

func (s *Server) run(b *sandbox, image machine.Image, lifetime time.Duration) (err error) {
	running := 0
	for _, other := range s.sandboxes {
		if other.State == Running {
			running++
		}
	}
	switch {
	case s.closed:
		return refusal(http.StatusServiceUnavailable, "the stand-in has closed")
	case running >= s.options.MaxRunning:
		return quotaRefusal(s.options.MaxRunning)
	case b.machine != nil:
		err = b.machine.Thaw()
	default:
		b.machine, err = machine.Boot(b.spec(), image)
	}
	if err != nil {
		return err
	}
	b.State, b.StartedAt, b.ran = Running, time.Now(), true
	b.traffic, b.cutTraffic = context.WithCancel(context.Background())
	s.expireAt(b, b.StartedAt.Add(lifetime))
	return nil
}

func (b *sandbox) spec() machine.Spec {
	env := map[string]string{}
	maps.Copy(env, b.EnvVars)
	env["E2B_SANDBOX"], env["E2B_SANDBOX_ID"], env["E2B_TEMPLATE_ID"] = "true", b.ID, b.template.id
	return machine.Spec{
		EnvdVersion: b.template.EnvdVersion, AccessToken: b.AccessToken, Env: env,
		Workdir: b.template.Workdir, Interpreter: b.template.Interpreter, Rebooted: b.ran,
	}
}

// expireAt silently caps the time at the longest run.
func (s *Server) expireAt(b *sandbox, end time.Time) {
	b.EndAt = b.StartedAt.Add(min(end.Sub(b.StartedAt), s.options.MaxLifetime))
	if b.expiry != nil {
		b.expiry.Stop()
	}
	b.expiry = time.AfterFunc(time.Until(b.EndAt), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.expireIfDue(b)
	})
	s.expireIfDue(b)
}

func (s *Server) extend(b *sandbox, lifetime time.Duration) {
	if end := time.Now().Add(lifetime); end.After(b.EndAt) {
		s.expireAt(b, end)
	}
}

func (s *Server) expireIfDue(b *sandbox) {
	switch {
	case b.State != Running || b.machine == nil || time.Now().Before(b.EndAt):
	case b.AutoPause && b.pause(b.pauseMemory) == nil:
	case b.image != nil: // it looks paused, and will resume from its old image
		b.halt()
		b.State, b.StartedAt, b.EndAt = Paused, b.imageRun, b.imageTime
	default:
		s.kill(b)
	}
}

// capture leaves the machine frozen, unless it fails.
func (b *sandbox) capture(memory bool) error {
	b.cutTraffic()
	b.traffic, b.cutTraffic = context.WithCancel(context.Background())
	if err := b.machine.Freeze(); err != nil {
		return err
	}
	image, err := b.machine.Save(memory)
	if err != nil {
		return errors.Join(err, b.machine.Thaw())
	}
	b.image, b.imageRun, b.imageTime = image, b.StartedAt, time.Now()
	b.StoredHeaders = slices.Concat(b.StoredHeaders, b.Rules.Headers())
	return nil
}

func (b *sandbox) pause(memory bool) error {
	if err := b.capture(memory); err != nil {
		return err
	}
	if !memory {
		b.halt()
	}
	b.State, b.EndAt = Paused, b.imageTime
	return nil
}

func (b *sandbox) halt() {
	b.expiry.Stop()
	b.cutTraffic()
	if b.machine != nil {
		b.machine.Stop()
		b.machine = nil
	}
}

func (s *Server) kill(b *sandbox) {
	b.halt()
	delete(s.sandboxes, b.ID)
}
