package exported

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// versionsKept is how many entries one step of one sandbox has, for branches that share the folder.
const versionsKept = 3

// Remove deletes the entry, unless it is held.
func (s Setup) Remove() (gone bool, _ error) {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	hold, err := hostfs.HoldFolder(noWait, s.Dir)
	if errors.Is(err, context.Canceled) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		defer hold.Release()
		_ = os.Remove(s.path(recordFile)) // first, so that an interrupted removal is finished later
		err = hostfs.RemoveTree(s.Dir)
	}
	if err != nil {
		return false, fmt.Errorf("removing the cached setup %s: %w", s.Dir, err)
	}
	return true, nil
}

// Pruned is an entry that was removed, or would be.
type Pruned struct{ Dir, Reason string }

// Prune keeps the folder within its bounds, and removes what killed writers left.
func (f Folder) Prune(dryRun bool) (removed []Pruned, errs error) {
	if !dryRun {
		scratch.Sweep(string(f))
	}
	type slot struct {
		project, sandbox string
		steps            int
	}
	versions := map[slot]int{}
	var size int64
	for _, s := range f.List() {
		var reason string
		switch at := (slot{s.Project, s.Sandbox, len(s.Steps)}); {
		case s.UsedAt.IsZero():
			reason = ErrDamaged.Error()
		case time.Since(s.UsedAt) >= model.SetupLifetime:
			reason = "it has not been used for 7 days"
		case s.Format == format && versions[at] == versionsKept:
			reason = "later setups have taken its place"
		case size+s.Size > sdk.MaxExportSize:
			reason = "its folder is full"
		default:
			versions[at]++
			size += s.Size
			continue
		}
		gone := dryRun
		if !dryRun {
			var err error
			gone, err = s.Remove()
			errs = errors.Join(errs, err)
		}
		if gone {
			removed = append(removed, Pruned{s.Dir, reason})
		}
	}
	return removed, errs
}
