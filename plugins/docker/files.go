package docker

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (b *backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	if running, err := b.guest(ctx, ref); sdk.CodeOf(err) != sdk.CodeDied {
		return running, err
	}
	workspace, err := b.startReader(ctx, ref, viewWorkspace)
	if err != nil {
		return nil, err
	}
	return &stoppedFiles{reader: workspace, startRoot: func() (*reader, error) { return b.startReader(ctx, ref, viewRoot) }}, nil
}

// stoppedFiles reads a sandbox whose guest does not run. It starts a second
// reader only for a path outside the workspace, since that may take a commit.
type stoppedFiles struct {
	*reader
	startRoot func() (*reader, error)

	mu   sync.Mutex
	root *reader
}

func (f *stoppedFiles) rootReader() (_ *reader, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.root == nil {
		f.root, err = f.startRoot()
	}
	return f.root, err
}

// route returns the reader for a path, and the path for that reader.
func (f *stoppedFiles) route(ctx context.Context, name string) (*reader, string, error) {
	if !path.IsAbs(name) {
		return f.reader, name, nil
	}
	if rest, inside := strings.CutPrefix(name+"/", f.workspace+"/"); inside {
		relative := strings.TrimRight("./"+rest, "/")
		if _, err := f.reader.Stat(ctx, sdk.StatRequest{Path: relative, FollowLink: true}); sdk.CodeOf(err) != sdk.CodeDenied {
			return f.reader, relative, nil
		}
	}
	root, err := f.rootReader()
	return root, name, err
}

func (f *stoppedFiles) Stat(ctx context.Context, req sdk.StatRequest) (sdk.FileInfo, error) {
	r, name, err := f.route(ctx, req.Path)
	if err != nil {
		return sdk.FileInfo{}, err
	}
	return r.Stat(ctx, sdk.StatRequest{Path: name, FollowLink: req.FollowLink})
}

func (f *stoppedFiles) ReadDir(ctx context.Context, req sdk.PathRequest) ([]sdk.FileInfo, error) {
	r, name, err := f.route(ctx, req.Path)
	if err != nil {
		return nil, err
	}
	return r.ReadDir(ctx, sdk.PathRequest{Path: name})
}

func (f *stoppedFiles) ReadFile(ctx context.Context, req sdk.ReadRequest) error {
	r, name, err := f.route(ctx, req.Path)
	if err != nil {
		return err
	}
	return r.ReadFile(ctx, sdk.ReadRequest{Path: name, To: req.To})
}

func (f *stoppedFiles) Download(ctx context.Context, req sdk.ReadRequest) error {
	r, name, err := f.route(ctx, req.Path)
	if err != nil {
		return err
	}
	return r.Download(ctx, sdk.ReadRequest{Path: name, To: req.To})
}

func (f *stoppedFiles) Survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	if !slices.ContainsFunc(req.Folders, path.IsAbs) && !slices.ContainsFunc(req.Files, path.IsAbs) {
		return f.reader.Survey(ctx, req)
	}
	root, err := f.rootReader()
	if err != nil {
		return sdk.Survey{}, err
	}
	return root.Survey(ctx, req)
}

func (f *stoppedFiles) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.startRoot = func() (*reader, error) { return nil, sdk.Errorf(sdk.CodeDied, "the reader has been closed") }
	if f.root != nil {
		err = f.root.Close()
	}
	return errors.Join(err, f.reader.Close())
}
