package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Walk visits a tar archive's entries unchanged, for a backend that must pass an archive
// on. A damaged or truncated archive is [sdk.CodeInvalid], even between two entries.
func Walk(r io.Reader, visit func(header *tar.Header, content io.Reader) error) error {
	entries := tar.NewReader(bufio.NewReaderSize(noEOF{r}, bufferSize))
	for {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			code := sdk.CodeOf(err)
			if code == sdk.CodeInternal {
				code = sdk.CodeInvalid
			}
			return sdk.Errorf(code, "reading the archive: %w", err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		if err := visit(header, entries); err != nil {
			return err
		}
	}
}

// LocalName cleans an entry's name. One that is absolute or has ".." is
// [sdk.CodeDenied].
func LocalName(name string) (string, error) {
	const longest = 4096 // also bounds the folders that are open at once
	switch {
	case name == "":
		return "", sdk.Errorf(sdk.CodeInvalid, "a file's name is empty")
	case len(name) > longest:
		return "", sdk.Errorf(sdk.CodeInvalid, "the name %.60q… is longer than %d bytes", name, longest)
	case path.IsAbs(name) || strings.Contains(name, "..") && slices.Contains(strings.Split(name, "/"), ".."):
		return "", sdk.Errorf(sdk.CodeDenied, "%q may lead outside the folder: names must be relative, without \"..\"", name)
	}
	return path.Clean(name), nil
}

// noEOF turns the end of the stream into an error. A complete archive ends with a
// marker, at which reading stops, but package tar also accepts one without it.
type noEOF struct{ io.Reader }

func (u noEOF) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		err = sdk.Errorf(sdk.CodeInvalid, "the archive is cut short: %w", io.ErrUnexpectedEOF)
	}
	return n, err
}
