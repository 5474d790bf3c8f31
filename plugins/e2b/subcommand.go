package e2b

import (
	"bytes"
	"cmp"
	"context"
	_ "embed" // for the scripts
	"fmt"
	"io"
	"strings"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
	"github.com/sbx-provisioner/sbx/sdk"
)

var (
	//go:embed scripts/common.bash
	commonScript string
	//go:embed scripts/subcommands.bash
	subcommandsScript string
	//go:embed scripts/services.bash
	serviceSubcommandsScript string
	//go:embed scripts/snapshots.bash
	snapshotSubcommandsScript string
	//go:embed scripts/supervise.bash
	superviseScript string
	//go:embed scripts/launch.bash
	launchScript string
)

// subcommand is a call of one function in subcommands.bash, services.bash or snapshots.bash. File
// operations use it because envd's own always run as root.
type subcommand struct {
	name   string
	args   []string
	input  io.Reader
	output io.Writer

	// asRoot is for short subcommands. They get no mark, so no kill affects them.
	asRoot bool

	// user, if set, replaces the sandbox's, as in [sdk.ExecRequest].
	user string
}

// reply collects a subcommand's output up to a limit, since a sandbox could send it forever.
type reply struct {
	text  bytes.Buffer
	limit int    // in MiB; zero means 64
	fix   string // appended to the error when the limit is exceeded
}

func (r *reply) Write(p []byte) (int, error) {
	if limit := cmp.Or(r.limit, 64); r.text.Len()+len(p) > limit<<20 {
		return 0, fmt.Errorf("the sandbox's answer is longer than %d MiB%s", limit, r.fix)
	}
	return r.text.Write(p)
}

func (l *client) run(ctx context.Context, e subcommand) error {
	user, mark := l.machine.user(), l.newMark()
	if e.asRoot {
		user, mark = root, ""
	}
	if e.user != "" {
		user, e.name, e.args = root, "as_user", append([]string{e.user, e.name}, e.args...)
	}
	args := []string{mark, e.name}
	for _, arg := range e.args {
		args = append(args, escape(arg, `\x%02x`, func(b byte) bool { return b != '\\' && b < 0x7f })) // envd accepts only UTF-8
	}
	r, err := l.start(ctx, invocation{user: user, script: commonScript + serviceSubcommandsScript + snapshotSubcommandsScript + subcommandsScript, args: args, input: e.input != nil})
	if err != nil {
		return err
	}
	defer r.close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(ctx, r.hangUp)()
	if e.input != nil {
		go func() {
			if err := r.feed(ctx, e.input); err != nil {
				fail(err)
			}
		}()
	}
	errorOutput := sdk.Excerpt{Limit: maxErrorOutput}
	result, err := r.relay(ctx, cmp.Or(e.output, io.Discard), &errorOutput)
	switch {
	case err != nil && mark != "" && sdk.CodeOf(err) != sdk.CodeDied:
		r.abandon(ctx, mark)
		return err
	case err != nil || result.ExitCode == 0:
		return err
	default:
		return l.failure(ctx, result, errorOutput.String())
	}
}

// ask runs a subcommand as root, and reports whether it printed anything.
func (l *client) ask(ctx context.Context, name string, args ...string) (bool, error) {
	var answer sdk.Excerpt
	err := l.run(ctx, subcommand{name: name, args: args, output: &answer, asRoot: true})
	return answer.String() != "", err
}

// abandon kills a script and its descendants, if the sandbox is reachable.
func (r *remote) abandon(ctx context.Context, mark string) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	// By pid first, since it may not have set its mark yet.
	_, _ = r.processes.SendSignal(ctx, asUser(root, &process.SendSignalRequest{Process: r.selector(), Signal: process.Signal_SIGNAL_SIGKILL}))
	_ = r.kill(ctx, mark)
}

// escape keeps the plain bytes of a text, and formats the others.
func escape(text, format string, plain func(byte) bool) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if plain(b) {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, format, b)
		}
	}
	return escaped.String()
}

// kill returns once all processes with a mark are dead.
func (l *client) kill(ctx context.Context, mark string) error {
	return l.run(ctx, subcommand{name: "kill_marked", args: []string{mark}, asRoot: true})
}
