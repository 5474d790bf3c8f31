package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// These two find the work that was done in a sandbox. Files no newer than
// setUp, unless that is zero, are setup's, and can be made again.

// enough is when there is no need to look for more edits.
const enough = 100

// Overwritten lists the edited files that a sync would replace or remove.
func Overwritten(ctx context.Context, rt sdk.Runtime, from, to Manifest, setUp time.Time) ([]string, error) {
	var lost []string
	for before, after := range pairs(from, to) {
		either := cmp.Or(before, after)
		untouched := before != nil && after != nil && before.sameAs(after)
		if untouched || either.kind == kindFolder || either.unsure || len(lost) == enough {
			continue
		}
		info, err := rt.Stat(ctx, sdk.StatRequest{Path: either.path})
		switch sdk.CodeOf(err) {
		case sdk.CodeNotFound, sdk.CodeInvalid, sdk.CodeDenied:
			continue // there is no file there to lose
		case "":
		default:
			return nil, err
		}
		if info.Mode.IsDir() {
			continue // a sync never removes what is in a folder
		}
		changed, err := differs(ctx, rt, either.path, info, setUp, before, after)
		if err != nil {
			return nil, err
		}
		if changed {
			lost = append(lost, either.path)
		}
	}
	return lost, nil
}

// Edited lists the files that a sandbox has added or changed, leaving
// out the new ones that exclude, or git's rules in the host's dir, ignore.
func Edited(ctx context.Context, rt sdk.Runtime, held Manifest, dir string, exclude []string, setUp time.Time) ([]string, error) {
	e := editFinder{rt: rt, held: held, dir: dir, setUp: setUp}
	var ignore *rules
	var names []string
	if dir != "" {
		var err error
		if ignore, names, err = inheritedRules(dir); err != nil && !isMissing(err) {
			return nil, err
		}
	}
	e.exclude = (*rules)(nil).with(strings.Join(exclude, "\n"), len(names))
	err := e.walk(ctx, ".", names, ignore)
	return e.found, err
}

type editFinder struct {
	rt      sdk.Runtime
	held    Manifest
	dir     string
	exclude *rules
	setUp   time.Time
	found   []string
}

func (e *editFinder) walk(ctx context.Context, folder string, names []string, ignore *rules) error {
	children, err := e.rt.ReadDir(ctx, sdk.PathRequest{Path: folder})
	if err == nil && e.dir != "" {
		ignore, err = ignore.withFile(filepath.Join(e.dir, folder, ignoreFile), len(names))
	}
	for _, child := range children {
		if err != nil || len(e.found) == enough {
			break
		}
		if !fs.ValidPath(child.Name) || child.Name == "." || strings.Contains(child.Name, "/") {
			return sdk.Errorf(sdk.CodeInternal, "the sandbox lists a file named %q", child.Name)
		}
		at, inner := path.Join(folder, child.Name), append(slices.Clip(names), child.Name)
		copied, changed := e.held.find(at), false
		switch {
		case copied == nil && (e.exclude.ignores(inner, child.Mode.IsDir()) || ignore.ignores(inner, child.Mode.IsDir())):
		case child.Mode.IsDir():
			err = e.walk(ctx, at, inner, ignore)
		case child.Mode&fs.ModeIrregular == 0:
			changed, err = differs(ctx, e.rt, at, child, e.setUp, copied)
		}
		if changed {
			e.found = append(e.found, at)
		}
	}
	return err
}

// differs reports whether a file of the sandbox is neither setup's nor the same
// as one of the known entries, which may be nil.
func differs(ctx context.Context, rt sdk.Runtime, at string, info sdk.FileInfo, setUp time.Time, known ...*entry) (bool, error) {
	if !setUp.IsZero() && !info.ModTime.After(setUp) {
		return false, nil
	}
	for _, e := range known {
		switch {
		case e == nil:
		case e.kind == kindLink && info.LinkTarget == e.target:
			return false, nil
		case e.kind != kindFile || !info.Mode.IsRegular() || info.Size != e.size:
		case info.ModTime.UnixNano() == e.mtime:
			return false, nil
		default:
			hash := sha256.New()
			if err := rt.ReadFile(ctx, sdk.ReadRequest{Path: at, To: hash}); err != nil || digest(hash.Sum(nil)) == e.digest {
				return false, err
			}
		}
	}
	return true, nil
}
