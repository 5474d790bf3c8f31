package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/local"
)

// RunIfRequested runs the agent, and never returns, if the process was started as one.
func RunIfRequested() {
	if len(os.Args) != 4 || os.Args[1] != ModeArg {
		return
	}
	req, err := Decode[Request](os.Args[3])
	if err == nil {
		err = root(os.Args[2]).serve(context.Background(), req)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sbx agent:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// root is the folder that holds all that sbx keeps on this machine.
type root string

func (r root) path(names ...string) string { return filepath.Join(string(r), filepath.Join(names...)) }

func (r root) sandboxes() local.Root { return local.Root(r.path(SandboxesDir)) }

func (req Request) ref() sdk.Ref { return sdk.Ref{ID: req.ID, Owner: req.Owner} }

func (r root) serve(ctx context.Context, req Request) error {
	var reply Reply
	var err error
	switch req.Op {
	case OpRelay:
		return r.relay(req)
	case OpBridge:
		return r.bridge(ctx, req)
	case OpTunnel:
		return r.startBridge(req)
	case OpSend, OpReceive, OpHangUp:
		reply, err = r.askBridge(req)
	case OpInstall:
		r.tidy()
		err = install(req.Program, r.path(ProgramsDir))
	case OpReserve:
		reply.Ticket, err = r.reserve(req)
	case OpList:
		reply.Sandboxes, err = r.list(ctx, req.Owner)
	case OpDestroy:
		r.tidy()
		err = r.destroy(ctx, req)
	case OpCreate, OpInspect, OpStop, OpStart, OpUpdate:
		reply.Sandboxes = make([]Sandbox, 1)
		reply.Sandboxes[0], err = r.act(ctx, req)
	default:
		err = sdk.Errorf(sdk.CodeUnsupported, "the guest on the machine cannot %s; replace the sbx-guest-linux-ARCH beside the plugin with a newer one", req.Op)
	}
	return answer(os.Stdout, reply, err)
}

// install moves this program out of its draft folder, and removes that.
func install(name, dir string) error {
	if err := os.Rename(os.Args[0], filepath.Join(dir, name)); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Dir(os.Args[0]))
}

// staleAfter is far longer than any draft or ticket is in use.
const staleAfter = 24 * time.Hour

// tidy removes what interrupted calls have left, and other builds of the agent. A guest
// keeps running without its file, and a plugin that misses its agent sends it again.
// What cannot be removed now is tried again the next time.
func (r root) tidy() {
	for _, dir := range []string{ProgramsDir, ticketsDir, tunnelsDir} {
		entries, _ := os.ReadDir(r.path(dir))
		for _, entry := range entries {
			path := r.path(dir, entry.Name())
			info, err := entry.Info()
			if err != nil || time.Since(info.ModTime()) < staleAfter || !isOurs(entry.Name()) || path == filepath.Clean(os.Args[0]) {
				continue
			}
			if dir != tunnelsDir || isDead(path) {
				_ = os.RemoveAll(path)
			}
		}
	}
}

// Prefix begins the name of each program, draft, ticket and tunnel, since a root may be a
// folder that has other uses too.
const Prefix = "sbx-remote-"

func isOurs(name string) bool { return strings.HasPrefix(name, Prefix) }

func isDead(socket string) bool {
	conn, err := hostfs.Dial(socket)
	if err == nil {
		_ = conn.Close() // nothing was sent
	}
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist)
}
