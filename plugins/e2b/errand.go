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
	//go:embed scripts/errands.bash
	errandsScript string
	//go:embed scripts/services.bash
	serviceErrandsScript string
	//go:embed scripts/snapshots.bash
	snapshotErrandsScript string
	//go:embed scripts/supervise.bash
	superviseScript string
	//go:embed scripts/launch.bash
	launchScript string
)

// errand is a call of one function in errands.bash or its companions. Files go
// that way because envd's own file calls have root's rights, whoever asks.
type errand struct {
	name   string
	args   []string
	input  io.Reader
	output io.Writer

	// asRoot errands are brief, and wear no mark, so that no kill reaches them.
	asRoot bool
}

// reply is an errand's output, which a sandbox could make endless.
type reply struct {
	text   bytes.Buffer
	most   int    // in MiB; zero means 64
	wayOut string // ends the error for a longer one
}

func (r *reply) Write(p []byte) (int, error) {
	if most := cmp.Or(r.most, 64); r.text.Len()+len(p) > most<<20 {
		return 0, fmt.Errorf("the sandbox's answer is longer than %d MiB%s", most, r.wayOut)
	}
	return r.text.Write(p)
}

func (l *link) run(ctx context.Context, e errand) error {
	user, mark := l.machine.user(), l.newMark()
	if e.asRoot {
		user, mark = root, ""
	}
	args := []string{mark, e.name}
	for _, arg := range e.args {
		args = append(args, escape(arg))
	}
	r, err := l.start(ctx, invocation{user: user, script: commonScript + serviceErrandsScript + snapshotErrandsScript + errandsScript, args: args, input: e.input != nil})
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
	if e.output == nil {
		e.output = io.Discard
	}

	complaint := sdk.Excerpt{Limit: longestComplaint}
	result, err := r.relay(ctx, e.output, &complaint)
	switch {
	case err != nil && mark != "" && sdk.CodeOf(err) != sdk.CodeDied:
		r.abandon(ctx, mark)
		return err
	case err != nil || result.ExitCode == 0:
		return err
	default:
		return l.failure(ctx, result, complaint.String())
	}
}

// ask runs an errand as root, and reports whether it printed anything.
func (l *link) ask(ctx context.Context, name string, args ...string) (bool, error) {
	var answer sdk.Excerpt
	err := l.run(ctx, errand{name: name, args: args, output: &answer, asRoot: true})
	return answer.String() != "", err
}

// abandon kills a script and what it started, as far as the sandbox can be reached.
func (r *remote) abandon(ctx context.Context, mark string) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	// By pid first, since it may not wear its mark yet.
	_, _ = r.processes.SendSignal(ctx, asUser(root, &process.SendSignalRequest{Process: r.selector(), Signal: process.Signal_SIGNAL_SIGKILL}))
	_ = r.kill(ctx, mark)
}

// escape lets any bytes through an argument, which envd takes only as UTF-8.
func escape(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if b == '\\' || b >= 0x7f {
			fmt.Fprintf(&escaped, `\x%02x`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

// prepare makes the workspace, and checks that the template has what the scripts need.
func (l *link) prepare(ctx context.Context) error {
	return l.run(ctx, errand{name: "prepare", args: []string{l.machine.user()}, asRoot: true})
}

// flush readies the disk for a pause, and keeps secrets out of its image.
func (l *link) flush(ctx context.Context) error {
	return l.run(ctx, errand{name: "flush", asRoot: true})
}

// reset leaves no secret, and no process that a command started.
func (l *link) reset(ctx context.Context) error {
	return l.run(ctx, errand{name: "reset", args: []string{l.anyMark()}, asRoot: true})
}

// kill returns once all processes with a mark are dead.
func (l *link) kill(ctx context.Context, mark string) error {
	return l.run(ctx, errand{name: "kill_marked", args: []string{mark}, asRoot: true})
}
