package conformance

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sbx-provisioner/sbx/sdk"
)

// box is a check's view of a sandbox: commands start in dir, and file names
// are relative to it.
type box struct {
	*trial
	rt   sdk.Runtime
	ref  sdk.Ref
	info sdk.Sandbox
	dir  string // empty for the workspace
}

// nap is a short pause that also works where sleep takes only whole seconds.
const nap = "{ sleep 0.02 2>/dev/null || sleep 1; }"

// forever prints "ready" and then waits to be ended.
const forever = "echo ready; while :; do " + nap + "; done"

func shell(script string) sdk.ExecRequest {
	return sdk.ExecRequest{Argv: []string{"sh", "-c", script}}
}

// path does not clean a name, since checks send unclean ones on purpose.
func (b *box) path(name string) string {
	if b.dir == "" || path.IsAbs(name) {
		return name
	}
	return b.dir + "/" + name
}

func (b *box) absolute(name string) string { return path.Join(b.info.WorkspacePath, b.dir, name) }

// reconnect returns the same sandbox through a new connection.
func (b *box) reconnect(p *plugin) *box {
	again := b.connect(p, b.ref, b.info)
	again.dir = b.dir
	return again
}

// output is a command's stream, which may be read while it runs.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// command is a command that has been sent.
type command struct {
	*box
	name           string
	stdout, stderr output
	signals        chan sdk.Signal
	resizes        chan sdk.WindowSize
	cancel         context.CancelFunc
	wait           func() (sdk.ExecResult, error)
	returned       atomic.Bool
}

func (b *box) start(req sdk.ExecRequest) *command {
	c := &command{
		box:     b,
		name:    fmt.Sprintf("the command %.200q", req.Line+strings.Join(req.Argv, " ")),
		signals: make(chan sdk.Signal, 1),
		resizes: make(chan sdk.WindowSize, 1),
	}
	if req.Dir == "" {
		req.Dir = b.dir
	}
	if req.Stdout == nil {
		req.Stdout = &c.stdout
	}
	req.Stderr, req.Signals, req.Resizes = &c.stderr, c.signals, c.resizes
	ctx, cancel := context.WithCancel(b.ctx)
	c.cancel = cancel
	c.wait = async(b.trial, c.name, func() (sdk.ExecResult, error) {
		defer c.returned.Store(true)
		return b.rt.Exec(ctx, req)
	})
	return c
}

// startLong yields its slot once the command is running. Any earlier, and a busy machine
// could let the sandbox expire before the command starts.
func (b *box) startLong(req sdk.ExecRequest) *command {
	req.Started = b.yield
	return b.start(req)
}

// await waits for text on standard output.
func (c *command) await(text string) *command {
	c.relyOn(outputIsLive)
	c.eventually(fmt.Sprintf("%s to print %q", c.name, text), func() bool {
		returned := c.returned.Load() // before the output is read, which is then complete
		printed := strings.Contains(c.stdout.String(), text)
		if returned && !printed {
			result := c.result()
			c.failf("expected %s to print %q, but it ended with status %d (%s), stdout %.300q and stderr %.300q",
				c.name, text, result.ExitCode, result.Reason, c.stdout.String(), c.stderr.String())
		}
		return printed
	})
	return c
}

// result requires that the command ends with some exit status.
func (c *command) result() sdk.ExecResult {
	result, err := c.wait()
	c.ok(c.name, err)
	return result
}

func (c *command) signal(signal sdk.Signal) {
	c.relyOn(signalsWork)
	c.signals <- signal
}

// kill sends KILL, and requires that the command ends by it.
func (c *command) kill() {
	c.signal(sdk.SignalKill)
	c.ends(128+9, sdk.ExitSignal)
}

// ends requires an exit status, and returns the standard output.
func (c *command) ends(code int, reason sdk.ExitReason) string {
	if result := c.result(); result.ExitCode != code || result.Reason != reason {
		c.failf("%s: expected status %d (%s), got %d (%s), with stdout %.300q and stderr %.300q",
			c.name, code, reason, result.ExitCode, result.Reason, c.stdout.String(), c.stderr.String())
	}
	return c.stdout.String()
}

// output runs a command that must succeed.
func (b *box) output(req sdk.ExecRequest) string { return b.start(req).ends(0, sdk.ExitNormal) }

// sh runs a script in which every step must succeed, and trims its output.
func (b *box) sh(script string) string {
	return strings.TrimSpace(b.output(shell("set -e; " + script)))
}

func (b *box) wantOutput(script, want string) {
	equal(b.trial, "the output of "+script, b.sh(script), want)
}

func (b *box) execError(req sdk.ExecRequest) error { return errorOf(b.start(req).wait()) }

func (b *box) removeLater(name string) {
	b.cleanup(func(ctx context.Context) error {
		// What remains goes with the sandbox.
		return errorOf(b.rt.Exec(ctx, sdk.ExecRequest{Argv: []string{"sh", "-c", `chmod -R u+rwx "$0"; rm -rf "$0"`, name}}))
	})
}

// outside makes a folder beyond the workspace, with a file called "secret".
func (b *box) outside() string {
	dir := b.sh(`cd "$(mktemp -d)"; printf hidden >secret; pwd -P`)
	b.removeLater(dir)
	if strings.HasPrefix(dir, b.info.WorkspacePath+"/") {
		b.end(StatusSkip, "the sandbox's temporary folder, %s, is inside its workspace", dir)
	}
	return dir
}

func (b *box) tryWrite(name, content string, mode fs.FileMode) error {
	return b.rt.WriteFile(b.ctx, sdk.WriteRequest{Path: b.path(name), Mode: mode, Content: strings.NewReader(content)})
}

func (b *box) write(name, content string) {
	b.relyOn(filesWork)
	b.ok(fmt.Sprintf("WriteFile %q", name), b.tryWrite(name, content, 0))
}

func (b *box) tryRead(name string) (string, error) {
	var content strings.Builder
	err := b.rt.ReadFile(b.ctx, sdk.ReadRequest{Path: b.path(name), To: &content})
	return content.String(), err
}

func (b *box) wantContent(name, want string) {
	b.relyOn(filesWork)
	got, err := b.tryRead(name)
	b.ok(fmt.Sprintf("ReadFile %q", name), err)
	equal(b.trial, fmt.Sprintf("the size of %q", name), len(got), len(want))
	equal(b.trial, fmt.Sprintf("the content of %q", name), got, want)
}

func (b *box) tryStat(name string, follow bool) (sdk.FileInfo, error) {
	return b.rt.Stat(b.ctx, sdk.StatRequest{Path: b.path(name), FollowLink: follow})
}

func (b *box) stat(name string) sdk.FileInfo {
	info, err := b.tryStat(name, false)
	b.ok(fmt.Sprintf("Stat %q", name), err)
	return info
}

func (b *box) wantMode(name string, want fs.FileMode) {
	equal(b.trial, fmt.Sprintf("the mode of %q", name), b.stat(name).Mode, want)
}

func (b *box) tryList(name string) ([]sdk.FileInfo, error) {
	return b.rt.ReadDir(b.ctx, sdk.PathRequest{Path: b.path(name)})
}

func (b *box) list(dir string) []sdk.FileInfo {
	entries, err := b.tryList(dir)
	b.ok(fmt.Sprintf("ReadDir %q", dir), err)
	return entries
}

func (b *box) names(dir string) (names []string) {
	for _, entry := range b.list(dir) {
		names = append(names, entry.Name)
	}
	return names
}

func (b *box) wantNames(dir string, want ...string) {
	equalLists(b.trial, fmt.Sprintf("the entries of %q", dir), b.names(dir), want)
}

func (b *box) makeDir(name string) error {
	return b.rt.MakeDir(b.ctx, sdk.PathRequest{Path: b.path(name)})
}

func (b *box) move(from, to string) error {
	return b.rt.Move(b.ctx, sdk.MoveRequest{From: b.path(from), To: b.path(to)})
}

func (b *box) remove(mode sdk.RemoveMode, names ...string) error {
	return b.rt.Remove(b.ctx, sdk.RemoveRequest{Paths: b.paths(names...), Mode: mode})
}

func (b *box) setSecrets(secrets map[string]string) {
	b.relyOn(secretsWork)
	b.ok("SetSecrets", b.rt.SetSecrets(b.ctx, sdk.SetSecretsRequest{Secrets: secrets}))
}

func withSecret(name, script string) sdk.ExecRequest {
	req := shell(script)
	req.Secrets = []string{name}
	return req
}
