// Package engine holds what all the operations of one command share: state,
// plugins and their backends, and the folders of sbx's home.
//
// The operations are in the packages below it, each of which imports only those
// before it: project, sandbox, work and snapshot, provision, and then run, gc,
// relocate, install and doctor. None of them prints; progress goes to an observer as an
// [Event].
package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os/exec"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// DefaultParallelism is how many sandboxes are worked on at once.
const DefaultParallelism = 10

// CleanupTimeout bounds the removal of a sandbox or a snapshot, which ignores cancellation.
const CleanupTimeout = 5 * time.Minute

// Plugins is what the engine needs of a plugin manager. pluginhost.Manager
// documents the methods.
type Plugins interface {
	Names() []string
	Path(name string) string
	Program(name string) (func() *exec.Cmd, error)
	Describe(ctx context.Context, name string) (sdk.Description, error)
	CheckDigest(name string, digests []string) error
	CheckVersion(ctx context.Context, name, constraint string) error
	Meets(ctx context.Context, name string, digests []string, constraint string) bool

	// Configure returns a backend whose runtimes are each a [Runtime].
	Configure(ctx context.Context, name string, settings sdk.Settings) (sdk.ClientBackend, error)
}

// Options wire an Engine.
type Options struct {
	Home     string // absolute
	StateURL string // of shared state, if any
	CacheDir string // $SBX_CACHE_DIR, made absolute, if it is set
	Plugins  Plugins
	Logger   hclog.Logger

	// HostRelease returns a manager that runs this program as the release's plugin.
	HostRelease func(release model.Release, program string) Plugins
}

// Engine opens state and each backend when it is first needed. It is safe for
// concurrent use.
type Engine struct {
	Options

	stores   memo.Map[struct{}, *state.Store]
	backends memo.Map[string, *Backend]
	releases memo.Map[string, Plugins]
}

// New returns an engine that has opened nothing.
func New(options Options) *Engine {
	options.Logger = cmp.Or(options.Logger, hclog.NewNullLogger())
	return &Engine{Options: options}
}

// Close releases state. The plugins are the caller's to close.
func (e *Engine) Close() error {
	e.SavedWork().Prune() // here, so that old work goes even if gc is never run
	var errs []error
	for _, store := range e.stores.Drain() {
		errs = append(errs, store.Close())
	}
	return errors.Join(errs...)
}

// Shared reports whether state is in a database that other machines may use.
func (e *Engine) Shared() bool { return e.StateURL != "" }

// Store opens state.
func (e *Engine) Store(ctx context.Context) (*state.Store, error) {
	return e.stores.Get(struct{}{}, func() (*state.Store, error) { return state.Open(ctx, e.Home, e.StateURL) })
}

// Lock takes one of state's locks.
func (e *Engine) Lock(ctx context.Context, req state.LockRequest) (unlock func(), err error) {
	store, err := e.Store(ctx)
	if err != nil {
		return nil, err
	}
	return store.Lock(ctx, req)
}

// NewID returns an id for a sandbox, a snapshot or a job.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }
