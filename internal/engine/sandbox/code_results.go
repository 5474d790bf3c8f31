package sandbox

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk"
)

const maxReport = 10 << 20

// reportSplitter passes stderr on up to a marker, and keeps what follows.
type reportSplitter struct {
	marker []byte
	to     io.Writer
	held   []byte // what may be the start of the marker
	found  bool
	report bytes.Buffer
}

func (w *reportSplitter) Write(p []byte) (int, error) {
	if w.found {
		if w.report.Len()+len(p) > maxReport {
			return 0, errors.New("the snippet's result exceeds 10 MiB")
		}
		return w.report.Write(p)
	}
	output, report, found := bytes.Cut(append(w.held, p...), w.marker)
	w.report.Write(report)
	var rest []byte
	if at := bytes.LastIndexByte(output, w.marker[0]); !found && at >= 0 && bytes.HasPrefix(w.marker, output[at:]) {
		output, rest = output[:at], bytes.Clone(output[at:])
	}
	w.held, w.found = output, found
	err := w.flush()
	w.held = rest
	return len(p), err
}

func (w *reportSplitter) flush() error {
	if len(w.held) == 0 || w.to == nil {
		return nil
	}
	_, err := w.to.Write(w.held)
	return err
}

// saveImages names files by their content, so that no run overwrites another's.
func saveImages(dir string, results []sdk.Display) (files []string, err error) {
	for i, result := range results {
		for _, image := range []struct {
			extension string
			content   []byte
		}{{"png", result.PNG}, {"jpg", result.JPEG}, {"svg", []byte(result.SVG)}, {"pdf", result.PDF}} {
			if len(image.content) == 0 {
				continue
			}
			digest := sha256.Sum256(image.content)
			name := fmt.Sprintf("result-%d-%x.%s", i+1, digest[:4], image.extension)
			if err := writeInto(dir, name, image.content); err != nil {
				return files, fmt.Errorf("saving an image: %w", err)
			}
			files = append(files, filepath.Join(dir, name))
		}
	}
	return files, nil
}

// writeInto follows no link out of dir, which may be a mounted workspace.
func writeInto(dir, name string, content []byte) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = root.Remove(name) // if it stays, creating it fails
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
