package workspace

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// upload streams entries into the workspace as one archive.
func upload(ctx context.Context, rt sdk.Runtime, dir string, entries []entry, kept *packWriter) error {
	if len(entries) == 0 {
		return nil
	}
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(ctx, writer, dir, entries, kept)
		writer.CloseWithError(err)
		packed <- err
	}()
	err := rt.Upload(ctx, sdk.UploadRequest{Dir: ".", Archive: reader})
	_ = reader.Close()

	// A fault on this side reaches the sandbox only as a cut archive.
	if packErr := <-packed; packErr != nil && (err == nil || !errors.Is(packErr, io.ErrClosedPipe)) {
		err = packErr
	}
	if err != nil {
		return fmt.Errorf("copying files into the workspace: %w", err)
	}
	return nil
}

func pack(ctx context.Context, w io.Writer, dir string, entries []entry, kept *packWriter) error {
	files := source{dir: dir, kept: kept}
	defer files.close()
	buffered := bufio.NewWriterSize(w, bufferSize)
	archive := tar.NewWriter(buffered)
	now := time.Now()
	for i := range entries {
		e := &entries[i]
		header := &tar.Header{Name: e.path, Mode: int64(e.mode), ModTime: now, Format: tar.FormatPAX}
		if e.mtime != 0 {
			header.ModTime = time.Unix(0, e.mtime)
		}
		switch e.kind {
		case kindFile:
			header.Typeflag, header.Size = tar.TypeReg, e.size
		case kindLink:
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.target, 0o777
		case kindFolder:
			header.Typeflag, header.Name = tar.TypeDir, e.path+"/"
		}
		err := archive.WriteHeader(header)
		if err == nil && e.kind == kindFile {
			err = files.copy(ctx, archive, e)
		}
		if err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// source reads the content of entries. It opens the folder only if one needs
// it, and keeps the latest parent open for its neighbours.
type source struct {
	dir        string
	root       *os.Root
	parent     *os.Root
	parentPath string
	kept       *packWriter
	latest     bytes.Buffer
}

// copy writes an entry's content, and fails unless it is what was scanned.
func (s *source) copy(ctx context.Context, w io.Writer, e *entry) error {
	content, err := s.open(e)
	var sum digest
	keep := e.overlay == nil && e.size <= maxBaselineFile
	if keep {
		s.latest.Reset()
		w = io.MultiWriter(w, &s.latest)
	}
	if err == nil {
		defer content.Close()
		sum, _, err = copyHashed(ctx, w, content)
	}
	if isMissing(err) || errors.Is(err, errNotRegular) || errors.Is(err, tar.ErrWriteTooLong) || err == nil && sum != e.digest {
		return fmt.Errorf("%s changed while being copied; run it again", e.path)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.path, err)
	}
	if keep {
		s.kept.add(sum, s.latest.Bytes())
	}
	return nil
}

func (s *source) open(e *entry) (_ io.ReadCloser, err error) {
	open := os.OpenFile
	var name string
	switch {
	case e.overlay == nil:
		if err := s.enter(path.Dir(e.path)); err != nil {
			return nil, err
		}
		open, name = s.parent.OpenFile, path.Base(e.path)
	case e.overlay.Source != "":
		name = e.overlay.Source
	default:
		return io.NopCloser(strings.NewReader(e.overlay.Content)), nil
	}
	file, _, err := openRegular(open, name)
	return file, err
}

func (s *source) enter(parentPath string) (err error) {
	if s.root == nil {
		if s.root, err = os.OpenRoot(s.dir); err != nil {
			return err
		}
	}
	if s.parent != nil {
		if s.parentPath == parentPath {
			return nil
		}
		_ = s.parent.Close()
	}
	s.parentPath = parentPath
	// The final dot makes a parent that has become a file fail as ENOTDIR.
	s.parent, err = s.root.OpenRoot(parentPath + "/.")
	return err
}

func (s *source) close() {
	for _, root := range []*os.Root{s.parent, s.root} {
		if root != nil {
			_ = root.Close()
		}
	}
}
