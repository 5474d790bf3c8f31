package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/internal/state"
)

// Engine holds what the operations of one command share: state, plugins and
// backends, each opened when it is first needed.
type Engine struct {
	home     string
	stateURL string
	plugins  Plugins
	logger   hclog.Logger

	stores   memo.Map[struct{}, *state.Store]
	backends memo.Map[string, *backend]

	observing sync.Mutex // observers get one event at a time
	announced sync.Map   // the ids of the saved work that they were told of
}

// New returns an engine that has opened nothing.
func New(options Options) *Engine {
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	return &Engine{home: options.Home, stateURL: options.StateURL, plugins: options.Plugins, logger: options.Logger}
}

// Close releases state. The plugins are the caller's to close.
func (e *Engine) Close() error {
	e.savedWork().Prune() // here, so that it needs no gc
	var errs []error
	for _, store := range e.stores.Drain() {
		errs = append(errs, store.Close())
	}
	return errors.Join(errs...)
}

// DefaultHome is where sbx keeps its state and its plugins keep their files.
func DefaultHome() (string, error) {
	if home := os.Getenv("SBX_HOME"); home != "" {
		return filepath.Abs(home)
	}
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "sbx"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("finding a folder for state: %w; set SBX_HOME", err)
	}
	return filepath.Join(home, ".local", "state", "sbx"), nil
}

func (e *Engine) store(ctx context.Context) (*state.Store, error) {
	return e.stores.Get(struct{}{}, func() (*state.Store, error) {
		return state.Open(ctx, e.home, e.stateURL)
	})
}

func (e *Engine) lock(ctx context.Context, req state.LockRequest) (unlock func(), err error) {
	store, err := e.store(ctx)
	if err != nil {
		return nil, err
	}
	return store.Lock(ctx, req)
}

func (e *Engine) allRecords(ctx context.Context) ([]model.Record, error) {
	store, err := e.store(ctx)
	if err != nil {
		return nil, err
	}
	return store.All(ctx)
}

// checkState reads all of state, and says where it is.
func (e *Engine) checkState(ctx context.Context) (where string, err error) {
	store, err := e.store(ctx)
	if err != nil {
		return e.home, err
	}
	_, err = store.All(ctx)
	return store.Location(), err
}

// sweepScratch removes the temporary folders that killed commands left.
func (e *Engine) sweepScratch() {
	scratch.Sweep(os.TempDir())
	scratch.Sweep(e.clones().Dir)
}
