package changes

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// keepStamps does what it can, since without them files are only hashed again.
func (l *scanner) keepStamps() {
	if l.Baseline.Dir == "" || l.creating && os.MkdirAll(l.Baseline.Dir, 0o700) != nil {
		return
	}
	stamped := slices.DeleteFunc(slices.Clone(l.found), func(e workspace.Entry) bool { return e.ChangeTime == 0 })
	_ = atomicfile.WriteCache(filepath.Join(l.Baseline.Dir, workspace.StampsFile), workspace.NewManifest(stamped).Encode())
}

// digest fills in the digests of the files that were found, and hashes only those
// whose stamps have changed.
func (l *scanner) digest(ctx context.Context) error {
	stamped := l.Baseline.Stamps()
	var unknown []*workspace.Entry
	newStamps := false
	for i := range l.found {
		e := &l.found[i]
		if e.Kind != workspace.KindFile {
			continue
		}
		if seen := stamped.Find(e.Path); seen != nil && seen.ChangeTime == e.ChangeTime {
			e.Digest = seen.Digest
			continue
		}
		newStamps = newStamps || e.ChangeTime != 0
		if old := l.Held.Find(e.Path); l.fresh && workspace.IsFile(old) && old.Size == e.Size {
			e.Digest = old.Digest
		} else {
			unknown = append(unknown, e)
		}
	}
	err := l.hash(ctx, unknown)
	if err == nil && newStamps && l.only == nil {
		l.keepStamps()
	}
	return err
}

func (l *scanner) hash(ctx context.Context, files []*workspace.Entry) error {
	if len(files) == 0 {
		return nil
	}
	var req sdk.SurveyRequest
	for _, e := range files {
		req.Files = append(req.Files, e.Path)
	}
	survey, err := l.survey(ctx, req)
	if err != nil {
		return err
	}
	for _, e := range files {
		sum, given := survey.Digests[e.Path]
		switch old := l.known.Find(e.Path); {
		case given:
			e.Digest = sum
		case l.polling && workspace.IsFile(old) && !old.Unsure && old.Size == e.Size && old.ModTime == e.ModTime:
			e.Digest, e.ChangeTime = old.Digest, 0
		default:
			if err := l.read(ctx, e, io.Discard); isUnreadable(err) {
				l.cannotRead(e.Path)
				e.ChangeTime = 0
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
