package workspace

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/sdk"
)

// stampsFile is a manifest of the sandbox's files as they were last seen, with
// their stamps. Like git's index it only saves hashing, so it may be missing.
const stampsFile = "stamps"

func (b Baseline) stamps() (m Manifest) {
	if data, err := os.ReadFile(filepath.Join(b.Dir, stampsFile)); b.Dir != "" && err == nil {
		_ = m.UnmarshalBinary(data) // a damaged one stays empty
	}
	return m
}

// keepStamps does what it can, since without them files are only hashed again.
func (l *looker) keepStamps() {
	if l.Baseline.Dir == "" || l.creating && os.MkdirAll(l.Baseline.Dir, 0o700) != nil {
		return
	}
	stamped := slices.DeleteFunc(slices.Clone(l.found), func(e entry) bool { return e.ctime == 0 })
	_ = atomicfile.WriteCache(filepath.Join(l.Baseline.Dir, stampsFile), manifestOf(stamped).encode())
}

// digest fills in the digests of the files that were found, and hashes only those
// whose stamps have changed.
func (l *looker) digest(ctx context.Context) error {
	stamped := l.Baseline.stamps()
	var unknown []*entry
	newStamps := false
	for i := range l.found {
		e := &l.found[i]
		if e.kind != kindFile {
			continue
		}
		if seen := stamped.find(e.path); seen != nil && seen.ctime == e.ctime {
			e.digest = seen.digest
			continue
		}
		newStamps = newStamps || e.ctime != 0
		if old := l.Held.find(e.path); l.fresh && isFile(old) && old.size == e.size {
			e.digest = old.digest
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

func (l *looker) hash(ctx context.Context, files []*entry) error {
	if len(files) == 0 {
		return nil
	}
	var req sdk.SurveyRequest
	for _, e := range files {
		req.Files = append(req.Files, e.path)
	}
	survey, err := l.survey(ctx, req)
	if err != nil {
		return err
	}
	for _, e := range files {
		sum, given := survey.Digests[e.path]
		switch old := l.known.find(e.path); {
		case given:
			e.digest = sum
		case l.polling && isFile(old) && !old.unsure && old.size == e.size && old.mtime == e.mtime:
			e.digest, e.ctime = old.digest, 0
		default:
			if err := l.read(ctx, e, io.Discard); isUnreadable(err) {
				l.cannotRead(e.path)
				e.ctime = 0
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
