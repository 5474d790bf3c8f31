package snapshot

import (
	"context"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// The bounds on the bases of one backend.
const (
	maxBases        = 8
	maxBasesOfBlock = 2 // so that going back and forth between two branches makes none
	maxBasesSize    = 10 << 30
)

// TrimBases makes room for a new base, by removing the least recently used on its backend.
// It ignores cancellation, and only reports a failure.
func TrimBases(ctx context.Context, p *project.Project, made model.Snapshot) {
	store, err := p.Engine.Store(ctx)
	if err == nil {
		_, err = Sweep{List: store.AllSnapshots, Unneeded: func(s model.Snapshot, all []model.Snapshot) string {
			if slices.Contains(surplusBases(all, made), s.ID) {
				return "newer bases have taken its place"
			}
			return ""
		}}.Run(context.WithoutCancel(ctx), p)
	}
	if err != nil {
		p.Notice("An old base is left for `sbx gc`: %v", err)
	}
}

func surplusBases(all []model.Snapshot, made model.Snapshot) (ids []string) {
	type block struct{ project, name string }
	blockOf := func(s model.Snapshot) block { return block{s.Of.Project, s.Of.Address.Block} }
	count, size, ofBlock := 1, made.Size, map[block]int{blockOf(made): 1}
	for _, s := range slices.SortedStableFunc(slices.Values(all), model.LastUsedFirst) {
		if s.Kind != model.SnapshotBase || s.ID == made.ID || s.Of.Scope != made.Of.Scope || s.Of.Spec.Backend.Plugin != made.Of.Spec.Backend.Plugin {
			continue
		}
		if s.Phase != model.PhaseReady || time.Since(s.UsedAt) >= model.SetupLifetime ||
			count == maxBases || ofBlock[blockOf(s)] == maxBasesOfBlock || size+s.Size > maxBasesSize {
			ids = append(ids, s.ID)
			continue
		}
		count, size = count+1, size+s.Size
		ofBlock[blockOf(s)]++
	}
	return ids
}
