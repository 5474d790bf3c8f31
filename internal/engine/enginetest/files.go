package enginetest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// view is what file calls can reach: the workspace and, by absolute path, the
// sandbox's other folders. They follow no absolute link.
type view struct {
	workspace, dir string
	readOnly       bool
}

func (s *sandbox) view() view {
	return view{workspace: s.workspace(), dir: s.dir, readOnly: s.spec.Policy.Level == sdk.LevelReadOnly}
}

// at runs work on a path, and gives its error a code.
func (v view) at(path string, work func(root *os.Root, name string) error) error {
	base, name := v.workspace, path
	if filepath.IsAbs(path) {
		if name, _ = filepath.Rel(base, path); !filepath.IsLocal(name) {
			base = v.dir
			name, _ = filepath.Rel(base, path) // both are absolute
		}
	}
	root, err := os.OpenRoot(base)
	if err != nil {
		return err
	}
	defer root.Close()
	err = work(root, name)
	var errno syscall.Errno
	switch {
	case sdk.CodeOf(err) != sdk.CodeInternal:
		return err
	case errors.Is(err, fs.ErrNotExist):
		return sdk.Errorf(sdk.CodeNotFound, "%w", err)
	case errors.Is(err, fs.ErrPermission) || strings.Contains(err.Error(), "path escapes"): // os does not export that error
		return sdk.Errorf(sdk.CodeDenied, "%w", err)
	case errors.As(err, &errno):
		return sdk.Errorf(sdk.CodeInvalid, "%w", err)
	default:
		return err
	}
}

// write is at for a call that changes files.
func (v view) write(path string, work func(root *os.Root, name string) error) error {
	return v.at(path, func(root *os.Root, name string) error {
		if v.readOnly && root.Name() == v.workspace {
			return sdk.Errorf(sdk.CodeDenied, "%s: the workspace is read-only", path)
		}
		return work(root, name)
	})
}

// onFiles is enter for a file call, which may wait for its caller's stream.
func onFiles[Answer any](ctx context.Context, r runtime, method string, request any, effect func(view) (Answer, error)) (Answer, error) {
	return enter(ctx, r, method, request, func(s *sandbox) (answer Answer, err error) {
		v := s.view()
		r.backend.unlocked(func() { answer, err = effect(v) })
		return answer, err
	})
}

func (r runtime) doFiles(ctx context.Context, method string, request any, effect func(view) error) error {
	_, err := onFiles(ctx, r, method, request, func(v view) (struct{}, error) { return struct{}{}, effect(v) })
	return err
}

func describeFile(root *os.Root, name string, follow bool) (sdk.FileInfo, error) {
	now, stat, rawStat := time.Now(), root.Lstat, unix.Lstat
	if follow {
		stat, rawStat = root.Stat, unix.Stat
	}
	found, err := stat(name)
	if err != nil {
		return sdk.FileInfo{}, err
	}
	info := sdk.FileInfo{Name: filepath.Base(name), Mode: found.Mode().Perm(), Size: found.Size(), ModTime: found.ModTime()}
	switch kind := found.Mode().Type(); kind {
	case 0:
		var raw unix.Stat_t // unlike syscall's, it has the same fields on every system
		err = rawStat(root.Name()+"/"+name, &raw)
		info.Stamp = sdk.FileStatus{Inode: raw.Ino, Size: info.Size, Modified: info.ModTime, Changed: time.Unix(raw.Ctim.Unix())}.Stamp(now)
	case fs.ModeDir:
		info.Mode |= kind
	case fs.ModeSymlink:
		info.Mode |= kind
		info.LinkTarget, err = root.Readlink(name)
	default:
		info.Mode |= fs.ModeIrregular
	}
	return info, err
}

func (r runtime) Stat(ctx context.Context, req sdk.StatRequest) (sdk.FileInfo, error) {
	return onFiles(ctx, r, "Stat", req, func(v view) (info sdk.FileInfo, err error) {
		err = v.at(req.Path, func(root *os.Root, name string) (err error) {
			info, err = describeFile(root, name, req.FollowLink)
			return err
		})
		return info, err
	})
}

func (v view) readDir(path string) (entries []sdk.FileInfo, err error) {
	err = v.at(path, func(root *os.Root, name string) error {
		dir, err := root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer dir.Close()
		names, err := dir.Readdirnames(0)
		for _, entry := range slices.Sorted(slices.Values(names)) {
			if info, err := describeFile(root, name+"/"+entry, false); err == nil {
				entries = append(entries, info)
			} else if !errors.Is(err, fs.ErrNotExist) { // removed since it was listed
				return err
			}
		}
		return err
	})
	return entries, err
}

func (r runtime) ReadDir(ctx context.Context, req sdk.PathRequest) ([]sdk.FileInfo, error) {
	return onFiles(ctx, r, "ReadDir", req, func(v view) ([]sdk.FileInfo, error) { return v.readDir(req.Path) })
}

func (r runtime) Survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	return onFiles(ctx, r, "Survey", req, func(v view) (sdk.Survey, error) {
		survey := sdk.Survey{Folders: map[string][]sdk.FileInfo{}, Digests: map[string][sha256.Size]byte{}}
		for _, folder := range req.Folders {
			if entries, err := v.readDir(folder); err == nil {
				survey.Folders[folder] = entries
			} else if sdk.CodeOf(err) == sdk.CodeDenied {
				survey.Denied = append(survey.Denied, folder)
			}
		}
		for _, file := range req.Files {
			if hash := sha256.New(); v.readFile(file, hash) == nil {
				survey.Digests[file] = [sha256.Size]byte(hash.Sum(nil))
			}
		}
		survey.Contents = map[string][]byte{}
		for _, file := range req.Small {
			var content bytes.Buffer
			if v.readFile(file, &bounded.Writer{To: &content, Left: sdk.MaxSurveyContent}) == nil {
				survey.Contents[file] = content.Bytes()
			}
		}
		return survey, nil
	})
}

func requireRegular(info fs.FileInfo, err error) error {
	if err == nil && !info.Mode().IsRegular() {
		return sdk.Errorf(sdk.CodeInvalid, "%s is not a regular file", info.Name())
	}
	return err
}

func (v view) readFile(path string, to io.Writer) error {
	return v.at(path, func(root *os.Root, name string) error {
		if err := requireRegular(root.Stat(name)); err != nil {
			return err
		}
		file, err := root.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(to, file)
		return err
	})
}

func (r runtime) ReadFile(ctx context.Context, req sdk.ReadRequest) error {
	return r.doFiles(ctx, "ReadFile", req, func(v view) error { return v.readFile(req.Path, req.To) })
}

// followLink returns what name points to, if it is a relative link, and otherwise name.
func followLink(root *os.Root, name string) string {
	if target, err := root.Readlink(name); err == nil && !filepath.IsAbs(target) {
		return filepath.Join(filepath.Dir(name), target)
	}
	return name
}

func (r runtime) Download(ctx context.Context, req sdk.ReadRequest) error {
	return r.doFiles(ctx, "Download", req, func(v view) error {
		return v.at(req.Path, func(root *os.Root, name string) error {
			if _, err := root.Stat(name); err != nil {
				return err
			}
			return archive.Pack(req.To, root, followLink(root, name), filepath.Base(filepath.Join(root.Name(), name)))
		})
	})
}

func (runtime) FilesAs(context.Context, string) (sdk.Files, error) {
	return nil, sdk.Errorf(sdk.CodeUnsupported, "this backend has one user")
}

func (r runtime) WriteFile(ctx context.Context, req sdk.WriteRequest) error {
	return r.doFiles(ctx, "WriteFile", req, func(v view) error {
		return v.write(req.Path, func(root *os.Root, name string) error {
			mode := req.Mode.Perm()
			err := requireRegular(root.Stat(name))
			if errors.Is(err, fs.ErrNotExist) {
				mode = cmp.Or(mode, 0o644)
			} else if err != nil {
				return err
			}
			var content []byte
			if req.Content != nil {
				if content, err = io.ReadAll(req.Content); err != nil {
					return err
				}
			}
			name = followLink(root, name)
			if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
				return err
			}
			if err := root.WriteFile(name, content, 0o600); err != nil || mode == 0 {
				return err
			}
			return root.Chmod(name, mode)
		})
	})
}

func (r runtime) Upload(ctx context.Context, req sdk.UploadRequest) error {
	return r.doFiles(ctx, "Upload", req, func(v view) error {
		return v.write(req.Dir, func(root *os.Root, name string) error {
			if err := root.MkdirAll(name, 0o755); err != nil {
				return err
			}
			dir, err := root.OpenRoot(name)
			if err != nil {
				return err
			}
			defer dir.Close()
			if err := archive.Unpack(req.Archive, dir); err != nil {
				return err
			}
			// The SDK's client reads to the end, and so reports a source that fails late.
			_, err = io.Copy(io.Discard, req.Archive)
			return err
		})
	})
}

func (r runtime) MakeDir(ctx context.Context, req sdk.PathRequest) error {
	return r.doFiles(ctx, "MakeDir", req, func(v view) error {
		return v.write(req.Path, func(root *os.Root, name string) error { return root.MkdirAll(name, 0o755) })
	})
}

// take is write for a call that removes the file at path.
func (v view) take(path string, work func(root *os.Root, name string) error) error {
	return v.write(path, func(root *os.Root, name string) error {
		if filepath.Clean(name) == "." {
			return sdk.Errorf(sdk.CodeInvalid, "the workspace itself must stay")
		}
		if _, err := root.Lstat(name); err != nil {
			return err
		}
		return work(root, name)
	})
}

func (r runtime) Move(ctx context.Context, req sdk.MoveRequest) error {
	return r.doFiles(ctx, "Move", req, func(v view) error {
		return v.take(req.From, func(fromRoot *os.Root, from string) error {
			return v.write(req.To, func(toRoot *os.Root, to string) error {
				if err := toRoot.MkdirAll(filepath.Dir(to), 0o755); err != nil {
					return err
				}
				return os.Rename(filepath.Join(fromRoot.Name(), from), filepath.Join(toRoot.Name(), to))
			})
		})
	})
}

func (r runtime) Remove(ctx context.Context, req sdk.RemoveRequest) error {
	return r.doFiles(ctx, "Remove", req, func(v view) error {
		for _, path := range req.Paths {
			if req.Mode == sdk.RemovePrune && v.belowLink(path) {
				continue
			}
			err := v.take(path, func(root *os.Root, name string) error {
				if req.Mode == sdk.RemoveTree {
					return hostfs.RemoveIn(root, name)
				}
				return root.Remove(name)
			})
			skipped := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENOTEMPTY)
			if err != nil && (req.Mode != sdk.RemovePrune || !skipped) {
				return err
			}
		}
		return nil
	})
}

func (v view) belowLink(path string) bool {
	if !filepath.IsAbs(path) {
		path = filepath.Join(v.workspace, path)
	}
	resolved, err := filepath.EvalSymlinks(filepath.Dir(path))
	return err == nil && resolved != filepath.Dir(path)
}
