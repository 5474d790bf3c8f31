package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// source reads the content of entries from the folder that was scanned. It
// opens that only if an entry needs it, and follows no link below it.
type source struct {
	dir      string
	baseline *packWriter
	exact    bool

	// changed has the files that were not as scanned: what was sent instead, or
	// nil for one that is gone.
	changed map[string]*Entry

	// open leads from dir down to the latest file, for its neighbours.
	open   []sourceFolder
	buffer []byte // large enough for a file that the baseline keeps
}

type sourceFolder struct {
	descriptor
	prefix string // its path and a slash; empty for the top
}

// beginFunc starts an entry of an archive, which then takes its size in bytes.
type beginFunc func(*Entry) (io.Writer, error)

var (
	errChanged = errors.New("changed")
	errGone    = errors.New("gone")
)

// copy sends a file as it was scanned, or else as it is now.
func (s *source) copy(ctx context.Context, begin beginFunc, e *Entry) error {
	err := s.copyFile(ctx, begin, e)
	switch {
	case err == nil:
		return ctx.Err()
	case errors.Is(err, errGone) && !s.exact:
		s.changed[e.Path] = nil
		return nil
	case errors.Is(err, errGone), errors.Is(err, errChanged):
		return fmt.Errorf("%s has changed since the plan was saved; run `sbx plan` again", e.Path)
	default:
		return fmt.Errorf("%s: %w", e.Path, err)
	}
}

func (s *source) copyFile(ctx context.Context, begin beginFunc, e *Entry) error {
	var file descriptor
	switch {
	case e.overlay == nil:
		var err error
		if file, err = s.openFile(e.Path); err != nil {
			return err
		}
		defer file.close()
	case e.overlay.Source == "":
		return s.sendBytes(begin, e, []byte(e.overlay.Content))
	default:
		opened, _, err := hostpath.OpenRegular(os.OpenFile, e.overlay.Source)
		if err != nil {
			return err
		}
		defer opened.Close()
		file = descriptor(opened.Fd())
	}
	err := s.sendScanned(ctx, begin, file, e)
	if errors.Is(err, errChanged) && !s.exact {
		return s.sendCurrent(ctx, begin, file, *e)
	}
	return err
}

// openFile fails with errGone if the path no longer has a regular file.
func (s *source) openFile(at string) (descriptor, error) {
	if len(s.open) == 0 {
		top, err := openFolder(s.dir)
		if err != nil {
			return 0, err
		}
		s.open = append(s.open, sourceFolder{descriptor: top})
	}
	prefix, name := path.Split(at)
	file, err := s.enter(prefix)
	if err == nil {
		file, err = file.open(name, 0)
	}
	if hostpath.IsMissing(err) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) {
		return 0, errGone
	} else if err != nil {
		return 0, err
	}
	stat, err := file.stat()
	if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errGone
	}
	if err != nil {
		file.close()
	}
	return file, err
}

// sendScanned fails with errChanged unless the content is what e describes. By
// then it may have sent a wrong entry, which a later one of that name replaces.
func (s *source) sendScanned(ctx context.Context, begin beginFunc, file descriptor, e *Entry) error {
	if e.Size >= 0 && e.Size <= MaxBaselineFile {
		if s.buffer == nil {
			s.buffer = make([]byte, MaxBaselineFile+1)
		}
		content, err := readExpecting(file, s.buffer, e.Size)
		if err != nil {
			return err
		}
		if sha256.Sum256(content) != e.Digest {
			return errChanged
		}
		return s.sendBytes(begin, e, content)
	}
	if stat, err := file.stat(); err != nil {
		return err
	} else if stat.Size != e.Size {
		return errChanged
	}
	w, err := begin(e)
	if err != nil {
		return err
	}
	sum, size, err := CopyHashed(ctx, w, io.LimitReader(file, e.Size))
	if err != nil || sum == e.Digest {
		return err
	}
	for zeros := make([]byte, bufferSize); size < e.Size; size += bufferSize { // the header promised e.Size
		if _, err := w.Write(zeros[:min(e.Size-size, bufferSize)]); err != nil {
			return err
		}
	}
	return errChanged
}

func (s *source) sendBytes(begin beginFunc, e *Entry, content []byte) error {
	if e.overlay == nil {
		s.baseline.add(e.Digest, content)
	}
	w, err := begin(e)
	if err == nil {
		_, err = w.Write(content)
	}
	return err
}

// sendCurrent sends a file that has changed since the scan. An archive needs
// the size first, so it is sent from a temporary copy, which cannot change.
func (s *source) sendCurrent(ctx context.Context, begin beginFunc, file descriptor, e Entry) error {
	if s.baseline.dir != "" {
		if err := os.MkdirAll(s.baseline.dir, 0o700); err != nil {
			return err
		}
	}
	stable, err := os.CreateTemp(s.baseline.dir, "*.part")
	if err != nil {
		return err
	}
	defer stable.Close()
	if err := os.Remove(stable.Name()); err != nil {
		return err
	}
	if err := readStable(ctx, stable, file, &e); err != nil {
		return err
	}
	s.changed[e.Path] = &e
	if _, err := stable.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return s.sendScanned(ctx, begin, descriptor(stable.Fd()), &e)
}

// readStable copies a file, and makes e describe the copy. It retries if the
// file changes meanwhile, but gives up on one that keeps changing.
func readStable(ctx context.Context, to *os.File, file descriptor, e *Entry) error {
	const tries = 3
	for range tries {
		before, err := file.stat()
		if err != nil {
			return err
		}
		if _, err := unix.Seek(int(file), 0, io.SeekStart); err != nil {
			return err
		}
		if e.Digest, e.Size, err = CopyHashed(ctx, io.NewOffsetWriter(to, 0), io.LimitReader(file, before.Size)); err != nil {
			return err
		}
		e.ModTime, e.ChangeTime = before.Mtim.Nano(), 0
		after, err := file.stat()
		if err != nil {
			return err
		}
		if after.Size == before.Size && after.Ctim == before.Ctim {
			break
		}
	}
	return to.Truncate(e.Size)
}

// enter returns the folder with this prefix, valid until the next call.
func (s *source) enter(prefix string) (descriptor, error) {
	for {
		last := s.open[len(s.open)-1]
		rest, below := strings.CutPrefix(prefix, last.prefix)
		switch {
		case !below:
			last.close()
			s.open = s.open[:len(s.open)-1]
		case rest == "":
			return last.descriptor, nil
		default:
			name, _, _ := strings.Cut(rest, "/")
			next, err := last.open(name, unix.O_DIRECTORY)
			if err != nil {
				return 0, err
			}
			s.open = append(s.open, sourceFolder{next, prefix[:len(last.prefix)+len(name)+1]})
		}
	}
}

func (s *source) close() {
	for _, folder := range s.open {
		folder.close()
	}
}
