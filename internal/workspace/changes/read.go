package changes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

var errChanging = errors.New("it changed while being read")

// isUnreadable reports whether an error concerns one file, and not the whole sandbox.
func isUnreadable(err error) bool {
	code := sdk.CodeOf(err)
	return errors.Is(err, errChanging) || code == sdk.CodeNotFound || code == sdk.CodeInvalid || code == sdk.CodeDenied
}

// readEntry copies a file of the sandbox, and makes e describe what was read.
func readEntry(ctx context.Context, from fileReader, e *workspace.Entry, to io.Writer) error {
	const growth = 16 << 20 // how much a file, such as a log, may have grown since it was listed
	hash, limit := sha256.New(), min(max(e.Size, 0), 1<<62)+growth
	limited := &bounded.Writer{To: io.MultiWriter(to, hash), Left: limit}
	err := from.ReadFile(ctx, sdk.ReadRequest{Path: e.Path, To: limited})
	if limited.Left < 0 {
		err = errChanging
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", e.Path, err)
	}
	e.Digest, e.Size = workspace.Digest(hash.Sum(nil)), limit-limited.Left
	return nil
}

// fileReader reads a sandbox's files.
type fileReader interface {
	ReadFile(ctx context.Context, req sdk.ReadRequest) error
}

// preloaded reads from the sandbox only what a survey has not already brought.
type preloaded struct {
	rest     fileReader
	contents map[string][]byte
}

func (p preloaded) ReadFile(ctx context.Context, req sdk.ReadRequest) error {
	content, brought := p.contents[req.Path]
	if !brought {
		return p.rest.ReadFile(ctx, req)
	}
	_, err := req.To.Write(content)
	return err
}

// preload asks in one call for the small files of a batch. If that fails, so will
// reading them, with an error that names the file.
func preload(ctx context.Context, rt sdk.Runtime, batch []*workspace.Entry) fileReader {
	var req sdk.SurveyRequest
	for _, e := range batch {
		if e.Size <= sdk.MaxSurveyContent {
			req.Small = append(req.Small, e.Path)
		}
	}
	if len(req.Small) < 2 {
		return rt
	}
	survey, _ := workspace.Survey(ctx, rt, req)
	return preloaded{rt, survey.Contents}
}

// withReaders yields each file with a reader that has preloaded it, if it can.
func withReaders(ctx context.Context, rt sdk.Runtime, files []*workspace.Entry) iter.Seq2[*workspace.Entry, fileReader] {
	const enough = 1 << 20 // bytes in one batch
	return func(yield func(*workspace.Entry, fileReader) bool) {
		for len(files) > 0 {
			n := 0
			for size := int64(0); n < min(len(files), surveyPaths) && size < enough; n++ {
				size += min(files[n].Size, sdk.MaxSurveyContent)
			}
			from := preload(ctx, rt, files[:n])
			for _, e := range files[:n] {
				if !yield(e, from) {
					return
				}
			}
			files = files[n:]
		}
	}
}
