package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/loginshell"
)

// errFinished stops the relay once every stream has delivered the command's last record.
var errFinished = errors.New("the command is over")

// command is one Exec in progress. supervise.bash and launch.bash are its side in the sandbox.
type command struct {
	*remote
	req  sdk.ExecRequest
	mark string

	// These belong to the goroutine that relays.
	errorOutput sdk.Excerpt // all output before the command starts
	sent        bool
	started     bool
	open        int // streams
	result      sdk.ExecResult

	fail       context.CancelCauseFunc
	finished   chan struct{}
	forwarding sync.WaitGroup
}

func (r *runtime) Exec(ctx context.Context, req sdk.ExecRequest) (result sdk.ExecResult, err error) {
	defer r.use(ctx, &err)()
	if req.Service != "" {
		if req, err = r.inService(ctx, req); err != nil {
			return result, err
		}
	}
	return r.exec(ctx, req, rand.Text())
}

func (l *client) exec(ctx context.Context, req sdk.ExecRequest, nonce string) (result sdk.ExecResult, err error) {
	c := &command{req: req, mark: l.newMark(), errorOutput: sdk.Excerpt{Limit: maxErrorOutput}, open: 2, finished: make(chan struct{})}
	user, mode := l.machine.user(), "input"
	if req.User != "" {
		user = root
	}
	if req.Terminal != nil {
		mode, c.open = "terminal", 1
	} else if req.Stdin == nil {
		mode = "no-input"
	}
	output := "separate"
	if req.MergeOutput {
		output = "merged"
	}
	c.remote, err = l.start(ctx, invocation{
		user: user, script: commonScript + superviseScript, input: true, terminal: req.Terminal,
		args: []string{nonce, mode, c.mark, strings.ToValidUTF8(req.User, "?"), commonScript + launchScript, output},
	})
	if err != nil {
		return result, err
	}
	defer c.close()
	if req.Terminal != nil && user != root {
		// The command runs without it too.
		_ = l.run(ctx, subcommand{name: "give_terminal", args: []string{strconv.Itoa(int(c.pid))}, asRoot: true})
	}
	return c.follow(ctx, nonce)
}

func (c *command) follow(ctx context.Context, nonce string) (sdk.ExecResult, error) {
	ctx, c.fail = context.WithCancelCause(ctx)
	defer c.fail(nil)
	defer context.AfterFunc(ctx, c.hangUp)()
	stdout, stderr := c.watch(ctx, nonce, c.req.Stdout), c.watch(ctx, nonce, c.req.Stderr)
	supervisor, err := c.relay(ctx, stdout, stderr)
	close(c.finished)
	if errors.Is(err, errFinished) && c.started {
		err = cmp.Or(c.relayLate(c.req.Stdout, c.req.Stderr), err)
	}
	stdout.close()
	stderr.close()
	c.forwarding.Wait() // a kill is done only when the whole tree is dead

	switch {
	case errors.Is(err, errFinished) && !c.started:
		return sdk.ExecResult{}, c.scriptError(ctx, c.result)
	case errors.Is(err, errFinished) && ctx.Err() == nil:
		return c.result, nil
	case errors.Is(err, errFinished):
		err = context.Cause(ctx)
	case err == nil:
		err = c.scriptError(ctx, supervisor)
	}
	if sdk.CodeOf(err) != sdk.CodeDied {
		c.abandon(ctx, c.mark)
	}
	return sdk.ExecResult{}, err
}

// scriptError explains why the scripts did not report the command's exit status.
func (c *command) scriptError(ctx context.Context, result sdk.ExecResult) error {
	err := c.failure(ctx, result, c.errorOutput.String())
	if code := sdk.CodeOf(err); c.req.Dir != "" && (code == sdk.CodeNotFound || code == sdk.CodeDenied || code == sdk.CodeInvalid) {
		return fmt.Errorf("starting in %q: %w", c.req.Dir, err)
	}
	return err
}

// watch parses one stream, in which records from the scripts frame the command's output.
func (c *command) watch(ctx context.Context, nonce string, output io.Writer) *watcher {
	w := &watcher{marker: []byte(recordLead + nonce), to: &c.errorOutput}
	w.record = func(text string) error {
		kind, number, err := readRecord(text)
		if err != nil {
			return err
		}
		switch kind {
		case "ready":
			if !c.sent {
				c.sent = true
				return c.inputError(ctx, c.send(ctx, encodeCommand(c.req)))
			}
		case "started":
			w.to = output
			if !c.started {
				c.begin(ctx, number)
			}
		case "exit", "signal":
			w.ended, c.result = true, sdk.ExecResult{ExitCode: number, Reason: sdk.ExitNormal}
			if kind == "signal" {
				c.result = bySignal(number)
			}
			if c.open--; c.open == 0 {
				return errFinished
			}
		}
		return nil
	}
	return w
}

// readRecord parses numbers strictly, so that garbage is never read as exit status 0.
func readRecord(text string) (kind string, number int, err error) {
	kind, detail, _ := strings.Cut(text, " ")
	most, numbered := map[string]int{"started": math.MaxInt32, "exit": 255, "signal": 127}[kind]
	number, _ = strconv.Atoi(detail)
	if numbered && (strconv.Itoa(number) != detail || number < 0 || number > most) {
		return "", 0, sdk.Errorf(sdk.CodeInternal, "the sandbox reported %q of a command, which is malformed", text)
	}
	return kind, number, nil
}

func (c *command) begin(ctx context.Context, pid int) {
	c.started = true
	c.req.Started()
	if input := c.req.Stdin; input != nil || c.terminal {
		go func() {
			if err := c.feed(ctx, cmp.Or[io.Reader](input, strings.NewReader(""))); err != nil {
				select {
				case <-c.finished:
				default:
					c.fail(err)
				}
			}
		}()
	}
	c.forwarding.Go(func() {
		if err := c.forwardControls(ctx, pid); err != nil {
			c.fail(err)
		}
	})
}

// forwardControls forwards signals, window sizes and pauses until the command has finished.
func (c *command) forwardControls(ctx context.Context, pid int) error {
	ctx, cancel := withGrace(ctx, time.Second)
	defer cancel()
	signals, resizes := c.req.Signals, c.req.Resizes
	for {
		select {
		case <-c.finished:
			return nil
		case signal, ok := <-signals:
			if !ok {
				signals = nil
			} else if err := c.signal(ctx, signal, pid); err != nil {
				return fmt.Errorf("sending SIG%s: %w", signal, err)
			}
		case paused := <-c.req.Pauses:
			signal := sdk.Signal("CONT")
			if paused {
				signal = "STOP"
			}
			if err := c.signal(ctx, signal, pid); err != nil {
				return fmt.Errorf("sending SIG%s: %w", signal, err)
			}
		case size, ok := <-resizes:
			if !ok || !c.terminal {
				resizes = nil
				continue
			}
			// A failed resize should not end the command.
			_, _ = c.processes.Update(ctx, asUser(root, &process.UpdateRequest{Process: c.selector(), Pty: terminalOf(size)}))
		}
	}
}

// signal uses a script: envd supports only two signals, sends them to one process, and then drops all output.
func (c *command) signal(ctx context.Context, signal sdk.Signal, pid int) error {
	if signal == sdk.SignalKill {
		return c.kill(ctx, c.mark)
	}
	args := []string{string(signal), strconv.Itoa(max(pid, 2))} // kill would read group 1 as -1, every process
	if c.terminal {
		args = append(args, strconv.Itoa(int(c.pid)))
	}
	return c.run(ctx, subcommand{name: "signal", args: args, asRoot: true})
}

// encodeCommand writes a request as launch.bash reads it.
func encodeCommand(req sdk.ExecRequest) []byte {
	lists := [][]string{req.Secrets, assignments(req.Env), {pathPrefix(req.Path)}, argvOf(req)}
	head := []string{cmp.Or(req.Dir, ".")}
	for _, list := range lists {
		head = append(head, strconv.Itoa(len(list)))
	}
	return []byte(terminated(append(head, slices.Concat(lists...)...)))
}

func argvOf(req sdk.ExecRequest) []string {
	if req.Line != "" {
		return []string{"/bin/sh", "-c", req.Line}
	}
	return loginshell.KeepPath(req.Argv, loginshell.Folders(workspace, req.Path))
}

// pathPrefix is what goes before PATH.
func pathPrefix(folders []string) string {
	var prefix strings.Builder
	for _, folder := range loginshell.Folders(workspace, folders) {
		prefix.WriteString(folder + ":")
	}
	return prefix.String()
}

func assignments(variables map[string]string) (list []string) {
	for name, value := range variables {
		list = append(list, name+"="+value)
	}
	return list
}

// terminated ends each item with a NUL.
func terminated(items []string) string {
	return strings.Join(append(slices.Clip(items), ""), "\x00")
}
