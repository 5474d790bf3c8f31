package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Artifact is something that a run fetches before it cleans up.
type Artifact struct {
	Pattern     string // in the sandbox: a path or a glob
	Destination string // on the host
}

// ParseArtifact reads PATH:DEST.
func ParseArtifact(text string) (Artifact, error) {
	pattern, destination, _ := strings.Cut(text, ":")
	switch {
	case pattern == "" || destination == "":
		return Artifact{}, errors.New("write PATH:DEST, such as 'reports/*.xml:out'")
	case !doublestar.ValidatePattern(pattern):
		return Artifact{}, fmt.Errorf("%q is not a valid glob", pattern)
	}
	return Artifact{pattern, destination}, nil
}

// FetchArtifacts fetches all that it can. The keys, which tell it from the others of a run, name folders of its own.
func (s *Sandbox) FetchArtifacts(ctx context.Context, wanted []Artifact, keys []string) error {
	var errs []error
	for _, want := range wanted {
		for _, key := range keys {
			want.Destination = filepath.Join(want.Destination, keyFolder(key)) + "/"
		}
		errs = append(errs, diag.Failed("copy "+want.Pattern+" out of", s.Record.Address, s.fetch(ctx, want)))
	}
	return errors.Join(errs...)
}

func keyFolder(key string) string {
	if strings.Trim(key, ".") == "" {
		return "_" + key
	}
	if strings.ContainsAny(key, "/%") {
		return url.PathEscape(key)
	}
	return key
}

// fetch copies a plain path as cp does. A glob's matches go into a folder, and
// keep the part of their paths that the glob stands for.
func (s *Sandbox) fetch(ctx context.Context, want Artifact) error {
	if !strings.ContainsAny(want.Pattern, "*?[{") {
		if strings.HasSuffix(want.Destination, "/") {
			return transfer(ctx, s.Files(""), want.Pattern, hostFiles{}, want.Destination, copyName(want.Pattern))
		}
		return s.Files("").CopyOut(ctx, want.Pattern, want.Destination)
	}
	base, pattern := doublestar.SplitPattern(want.Pattern)
	var matches []string
	err := s.Read(ctx, LockAndStart, func(runtime sdk.Runtime) (err error) {
		matches, err = doublestar.Glob(sandboxFS{ctx, runtime, base}, pattern, doublestar.WithNoFollow(), doublestar.WithFailOnIOErrors())
		return err
	})
	if err == nil && len(matches) == 0 {
		err = sdk.Errorf(sdk.CodeNotFound, "nothing matches")
	}
	if err != nil {
		return err
	}
	var errs []error
	for _, match := range matches {
		errs = append(errs, transfer(ctx, s.Files(""), path.Join(base, match), hostFiles{}, want.Destination, match))
	}
	return errors.Join(errs...)
}

// sandboxFS is as much of a folder in a sandbox as globbing needs.
type sandboxFS struct {
	ctx     context.Context // the methods of io/fs take none
	runtime sdk.Runtime
	dir     string
}

func (sandboxFS) Open(string) (fs.File, error) { return nil, errors.ErrUnsupported }

func (f sandboxFS) Stat(name string) (fs.FileInfo, error) {
	info, err := f.runtime.Stat(f.ctx, sdk.StatRequest{Path: path.Join(f.dir, name), FollowLink: true})
	return fileInfo{info}, asFSError(err)
}

func (f sandboxFS) ReadDir(name string) ([]fs.DirEntry, error) {
	infos, err := f.runtime.ReadDir(f.ctx, sdk.PathRequest{Path: path.Join(f.dir, name)})
	var entries []fs.DirEntry
	for _, info := range infos {
		if info.Name == path.Base(info.Name) && filepath.IsLocal(info.Name) && info.Name != "." {
			entries = append(entries, fs.FileInfoToDirEntry(fileInfo{info}))
		}
	}
	return entries, asFSError(err)
}

func asFSError(err error) error {
	if code := sdk.CodeOf(err); code == sdk.CodeNotFound || code == sdk.CodeInvalid {
		return fs.ErrNotExist
	}
	return err
}

type fileInfo struct{ info sdk.FileInfo }

func (f fileInfo) Name() string       { return f.info.Name }
func (f fileInfo) Size() int64        { return f.info.Size }
func (f fileInfo) Mode() fs.FileMode  { return f.info.Mode }
func (f fileInfo) ModTime() time.Time { return f.info.ModTime }
func (f fileInfo) IsDir() bool        { return f.info.Mode.IsDir() }
func (fileInfo) Sys() any             { return nil }
