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

// saveStamps ignores errors, since without stamps files are only hashed again.
func (s *scanner) saveStamps() {
	if s.Baseline.Dir == "" || s.creating && os.MkdirAll(s.Baseline.Dir, 0o700) != nil {
		return
	}
	stamped := slices.DeleteFunc(slices.Clone(s.found), func(e workspace.Entry) bool { return e.ChangeTime == 0 })
	_ = atomicfile.WriteCache(filepath.Join(s.Baseline.Dir, workspace.StampsFile), workspace.NewManifest(stamped).Encode())
}

// digest fills in the digests of the files that were found, and hashes only those
// whose stamps have changed.
func (s *scanner) digest(ctx context.Context) error {
	stamped := s.Baseline.Stamps()
	var unknown []*workspace.Entry
	newStamps := false
	for i := range s.found {
		e := &s.found[i]
		if e.Kind != workspace.KindFile {
			continue
		}
		if seen := stamped.Find(e.Path); seen != nil && seen.ChangeTime == e.ChangeTime {
			e.Digest = seen.Digest
			continue
		}
		newStamps = newStamps || e.ChangeTime != 0
		if old := s.Held.Find(e.Path); s.fresh && workspace.IsFile(old) && old.Size == e.Size {
			e.Digest = old.Digest
		} else {
			unknown = append(unknown, e)
		}
	}
	err := s.hash(ctx, unknown)
	if err == nil && newStamps && s.only == nil {
		s.saveStamps()
	}
	return err
}

func (s *scanner) hash(ctx context.Context, files []*workspace.Entry) error {
	if len(files) == 0 {
		return nil
	}
	var req sdk.SurveyRequest
	for _, e := range files {
		req.Files = append(req.Files, e.Path)
	}
	survey, err := workspace.Survey(ctx, s.Runtime, req)
	if err != nil {
		return err
	}
	for _, e := range files {
		sum, given := survey.Digests[e.Path]
		switch old := s.known.Find(e.Path); {
		case given:
			e.Digest = sum
		case s.polling && workspace.IsFile(old) && !old.Unsure && old.Size == e.Size && old.ModTime == e.ModTime:
			e.Digest, e.ChangeTime = old.Digest, 0
		default:
			if err := s.read(ctx, e, io.Discard); isUnreadable(err) {
				s.cannotRead(e.Path)
				e.ChangeTime = 0
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
