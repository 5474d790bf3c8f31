package pluginsource

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	maxUnpacked = 1 << 30
	maxEntries  = 10_000
)

// unpack takes the program from an archive, and the guests that the SDK looks for beside
// it. They are at the top or in one folder. No path, mode or link in the archive has any effect.
func unpack(archive io.Reader, program, dir string, limit int64) error {
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	tooLarge := fmt.Errorf("it holds more than %d MiB", limit>>20)
	stream := &io.LimitedReader{R: unzipped, N: limit}
	entries, taken, room := tar.NewReader(stream), map[string]bool{}, limit
	wanted := []string{program, "sbx-guest-linux-amd64", "sbx-guest-linux-arm64"}
	for range maxEntries + 1 {
		header, err := entries.Next()
		switch {
		case stream.N == 0:
			return tooLarge
		case errors.Is(err, io.EOF) && taken[program]:
			return nil
		case errors.Is(err, io.EOF):
			return fmt.Errorf("it has no file named %s", program)
		case err != nil:
			return err
		}
		// A sparse file is larger than its part of the stream.
		if room -= header.Size; room < 0 {
			return tooLarge
		}
		at := path.Clean(header.Name)
		name := path.Base(at)
		switch {
		case !filepath.IsLocal(at):
			return fmt.Errorf("its entry %.100q leads out of it", header.Name)
		case !slices.Contains(wanted, name) || strings.Count(at, "/") > 1 || header.Typeflag == tar.TypeDir:
			continue
		case header.Typeflag != tar.TypeReg:
			return fmt.Errorf("its %s is not a regular file", name)
		case taken[name]:
			return fmt.Errorf("it has %s twice", name)
		}
		taken[name] = true
		if err := writeProgram(filepath.Join(dir, name), entries); err != nil && stream.N > 0 {
			return err
		}
	}
	return fmt.Errorf("it has more than %d entries", maxEntries)
}

func writeProgram(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
