package workspace

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// upload streams entries into the workspace as one archive.
func upload(ctx context.Context, rt sdk.Runtime, files *source, entries []Entry, date timestamper) error {
	if len(entries) == 0 {
		return nil
	}
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(ctx, writer, files, entries, date)
		writer.CloseWithError(err)
		packed <- err
	}()
	err := rt.Upload(ctx, sdk.UploadRequest{Dir: ".", Archive: reader})
	_ = reader.Close()

	// An error on this side reaches the sandbox only as a truncated archive.
	if packErr := <-packed; packErr != nil && (err == nil || !errors.Is(packErr, io.ErrClosedPipe)) {
		err = packErr
	}
	if err != nil {
		return fmt.Errorf("copying files into the workspace: %w", err)
	}
	return nil
}

func pack(ctx context.Context, w io.Writer, files *source, entries []Entry, date timestamper) error {
	buffered := bufio.NewWriterSize(w, 2*bufferSize)
	archive := tar.NewWriter(buffered)
	begin := func(e *Entry) (io.Writer, error) { return archive, archive.WriteHeader(headerOf(e, date(e))) }
	for i := range entries {
		var err error
		if e := &entries[i]; e.Kind == KindFile {
			err = files.copy(ctx, begin, e)
		} else {
			_, err = begin(e)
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

func headerOf(e *Entry, modTime time.Time) *tar.Header {
	header := &tar.Header{Name: e.Path, Mode: int64(e.Mode), ModTime: modTime, Format: tar.FormatPAX}
	switch e.Kind {
	case KindFile:
		header.Typeflag, header.Size = tar.TypeReg, e.Size
	case KindLink:
		header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.Target, 0o777
	case KindFolder:
		header.Typeflag, header.Name = tar.TypeDir, e.Path+"/"
	case KindAbsent: // no scan gives it
	}
	return header
}
