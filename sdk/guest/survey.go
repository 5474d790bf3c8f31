package guest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Survey takes one path at a time, since each would need a thread that a pid limit counts.
func (s *server) Survey(ctx context.Context, req sdk.SurveyRequest) (survey sdk.Survey, err error) {
	survey.Folders, survey.Digests = make(map[string][]sdk.FileInfo, len(req.Folders)), make(map[string][sha256.Size]byte, len(req.Files))
	if err := s.user.Do(func() error { return s.surveyPlain(ctx, req, &survey) }); err != nil {
		return survey, err
	}
	// ReadDir and ReadFile decide about the rest, such as links and what may not be read.
	for _, folder := range req.Folders {
		if _, done := survey.Folders[folder]; done {
			continue
		}
		one, err := sdk.SurveyFolders(ctx, s, []string{folder})
		if err != nil {
			return survey, err
		}
		if entries, found := one.Folders[folder]; found {
			survey.Folders[folder] = entries
		}
		survey.Denied = append(survey.Denied, one.Denied...)
	}
	for _, file := range req.Files {
		if _, done := survey.Digests[file]; done {
			continue
		}
		if hash := sha256.New(); s.ReadFile(ctx, sdk.ReadRequest{Path: file, To: hash}) == nil {
			survey.Digests[file] = [sha256.Size]byte(hash.Sum(nil))
		}
	}
	return survey, ctx.Err()
}

// surveyPlain adds the results for the paths that openPlain takes, which are nearly all.
func (s *server) surveyPlain(ctx context.Context, req sdk.SurveyRequest, into *sdk.Survey) error {
	for _, name := range req.Folders {
		if folder, err := s.openPlain(name, true); err == nil {
			if entries, err := list(folder); err == nil {
				into.Folders[name] = entries
			}
			_ = folder.Close()
		}
	}
	for _, name := range req.Files {
		if err := ctx.Err(); err != nil {
			return err
		}
		if file, err := s.openPlain(name, false); err == nil {
			if hash := sha256.New(); copyFile(hash, file) == nil {
				into.Digests[name] = [sha256.Size]byte(hash.Sum(nil))
			}
			_ = file.Close()
		}
	}
	into.Contents = s.readSmall(req.Small)
	return nil
}

// readSmall leaves out the rest once it has read enough, since a sandbox's memory is limited.
func (s *server) readSmall(names []string) map[string][]byte {
	const enough = 2 << 20
	contents, total := map[string][]byte{}, 0
	var buffer bytes.Buffer
	for ; len(names) > 0 && total < enough; names = names[1:] {
		file, err := s.openPlain(names[0], false)
		if err != nil {
			continue
		}
		buffer.Reset()
		if size, err := buffer.ReadFrom(io.LimitReader(file, sdk.MaxSurveyContent+1)); err == nil && size <= sdk.MaxSurveyContent {
			contents[names[0]], total = bytes.Clone(buffer.Bytes()), total+buffer.Len()
		}
		_ = file.Close()
	}
	return contents
}

var errNotPlain = errors.New("it is not a clean path in the workspace")

// openPlain opens a folder, or else a regular file, if its path is clean, inside the
// workspace and has no link. Its system calls do not grow with the depth.
func (s *server) openPlain(name string, isFolder bool) (*os.File, error) {
	if !filepath.IsLocal(name) || filepath.Clean(name) != name {
		return nil, errNotPlain
	}
	parent, err := openWithoutLinks(filepath.Join(s.workspace, filepath.Dir(name)))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	open := func(flags int) (*os.File, error) {
		fd, err := unix.Openat(int(parent.Fd()), filepath.Base(name), flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		return os.NewFile(uintptr(fd), name), nil
	}
	if isFolder {
		return open(unix.O_DIRECTORY)
	}
	// Before opening, which affects some devices, and after, in case of a swap.
	if info, err := describe(int(parent.Fd()), filepath.Base(name), time.Time{}); err != nil || !info.Mode.IsRegular() {
		return nil, errNotRegular
	}
	file, err := open(unix.O_NONBLOCK | unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	if err := requireRegular(file.Stat()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
