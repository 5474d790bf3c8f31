// Command idle is a plugin that does no work, so that a benchmark on it times
// sbx alone.
//
// With the argument "ping" it is the floor for any command that uses a plugin:
// it starts itself as one, makes one call, and stops it.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk"
)

func main() {
	if len(os.Args) == 1 {
		sdk.Serve(plugin{})
	}
	ctx := context.Background()
	client, err := sdk.Launch(ctx, sdk.LaunchOptions{Name: "idle", Command: func() *exec.Cmd { return exec.Command(os.Args[0]) }})
	if err != nil {
		log.Fatal(err)
	}
	_, err = client.Describe(ctx)
	client.Close()
	if err != nil {
		log.Fatal(err)
	}
}

type plugin struct{}

func (plugin) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{Name: "idle"}, nil
}

func (plugin) Configure(_ context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	path := filepath.Join(req.Home, "idle.journal")
	journal, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	lines, err := os.ReadFile(path)
	b := &backend{journal: journal, ids: map[string]struct{}{}}
	for line := range strings.FieldsSeq(string(lines)) {
		b.replay(line)
	}
	return b, err
}

// backend has only ids, which the next process reads back from a journal.
type backend struct {
	journal *os.File // a line is +ID or -ID

	mu  sync.Mutex
	ids map[string]struct{}
}

func (b *backend) replay(line string) {
	if id, made := strings.CutPrefix(line, "+"); made {
		b.ids[id] = struct{}{}
	} else {
		delete(b.ids, line[1:])
	}
}

func (b *backend) note(line string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.replay(line)
	_, err := b.journal.WriteString(line + "\n")
	return err
}

func running(id string) sdk.Sandbox {
	return sdk.Sandbox{ID: id, BackendID: id, Status: sdk.StatusRunning, WorkspacePath: "/workspace"}
}

func (*backend) Probe(context.Context) (sdk.Host, error) {
	nothingRuns := sdk.Supported("nothing runs")
	return sdk.Host{
		Scope: "nowhere", DefaultLevel: sdk.LevelFull,
		Capabilities: map[sdk.Capability]sdk.Support{sdk.CapLevelFull: nothingRuns, sdk.CapNetworkNone: nothingRuns},
	}, nil
}

func (b *backend) Create(_ context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	return running(req.Ref.ID), b.note("+" + req.Ref.ID)
}

func (b *backend) Destroy(_ context.Context, req sdk.DestroyRequest) error {
	return b.note("-" + req.Ref.ID)
}

func (b *backend) Inspect(_ context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, found := b.ids[ref.ID]; !found {
		return sdk.Sandbox{}, sdk.Errorf(sdk.CodeNotFound, "there is no sandbox %s", ref.ID)
	}
	return running(ref.ID), nil
}

func (b *backend) List(context.Context, sdk.ListRequest) ([]sdk.Sandbox, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	sandboxes := make([]sdk.Sandbox, 0, len(b.ids))
	for id := range b.ids {
		sandboxes = append(sandboxes, running(id))
	}
	return sandboxes, nil
}

func (*backend) Connect(context.Context, sdk.Ref) (sdk.Runtime, error) {
	return nil, errors.ErrUnsupported
}
