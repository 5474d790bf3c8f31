package conformance

import (
	"context"
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// viewer is a client of a job's terminal.
type viewer struct {
	job
	screen output
	events chan sdk.TerminalEvent
	wait   func() (sdk.Job, error)
}

// attach calls before, if it is set, with each piece of output.
func (j job) attach(ctx context.Context, size sdk.WindowSize, before func()) *viewer {
	v, runner := &viewer{job: j, events: make(chan sdk.TerminalEvent, 8)}, j.jobs()
	v.wait = async(j.trial, "ReadJob with Attach", func() (sdk.Job, error) {
		return runner.ReadJob(ctx, sdk.ReadJobRequest{ID: j.id, Attach: &sdk.Attachment{Size: size, Events: v.events}, Output: func(piece sdk.JobOutput) error {
			if before != nil {
				before()
			}
			return errorOf(v.screen.Write(piece.Data))
		}})
	})
	return v
}

func (v *viewer) enter(line string) { v.events <- sdk.TerminalEvent{Input: []byte(line + "\n")} }

func (v *viewer) sees(text string) *viewer {
	v.eventually(fmt.Sprintf("the terminal to show %q", text), func() bool { return strings.Contains(v.screen.String(), text) })
	return v
}

func (v *viewer) returns(status sdk.JobStatus, code int) {
	j, err := v.wait()
	v.ok("ReadJob with Attach", err)
	equal(v.trial, "the job", fmt.Sprint(j.Status, j.Result.ExitCode, j.Terminal), fmt.Sprint(status, code, true))
}

// evaluating runs each line that is typed.
func evaluating() sdk.JobRequest {
	return sdk.JobRequest{Process: onTerminal(`test -t 0 && echo ready; while read -r line; do eval "$line"; done`)}
}

func terminalJobBothWays(b *box) {
	j, err := b.tryDetach(evaluating())
	if b.bothWays(sdk.CapJobTerminal, "StartJob with a terminal", err); err != nil {
		return
	}
	v := j.attach(b.ctx, sdk.WindowSize{}, nil).sees("ready")
	v.enter("exit 3")
	v.returns(sdk.JobEnded, 3)
}

func terminalJobOutlivesClients(b *box) {
	awaitSize := func(v *viewer, size string) {
		v.enter(`until [ "$(stty size)" = "` + size + `" ]; do ` + nap + `; done; echo "is $(stty size)"`)
		v.sees("is " + size)
	}
	j := b.detach(evaluating()).await("ready")
	ctx, kill := context.WithCancel(b.ctx)
	defer kill()
	first := j.attach(ctx, sdk.WindowSize{Columns: 100, Rows: 30}, nil).sees("ready")
	awaitSize(first, "30 100")
	second := j.attach(b.ctx, sdk.WindowSize{Columns: 90, Rows: 20}, nil).sees("is 30 100")
	awaitSize(second, "20 90")
	first.sees("is 20 90")
	kill()
	b.refused("an attachment that was cancelled", errorOf(first.wait()), sdk.CodeCanceled)

	second.events <- sdk.TerminalEvent{Size: sdk.WindowSize{Columns: 70, Rows: 10}}
	awaitSize(second, "10 70")
	second.enter("echo last $((6*7))")
	close(second.events)
	second.returns(sdk.JobRunning, 0)

	third := j.await("last 42").attach(b.ctx, sdk.WindowSize{}, nil).sees("last 42")
	third.enter("echo bye $((6*7)); exit 5")
	third.returns(sdk.JobEnded, 5)
	third.sees("bye 42")
	b.refused("attaching to a job with no terminal", errorOf(b.detachScript("true").attach(b.ctx, sdk.WindowSize{}, nil).wait()), sdk.CodeInvalid)
}

func terminalJobIgnoresAStall(b *box) {
	j := b.detach(evaluating()).await("ready")
	stall, resume := context.WithCancel(b.ctx)
	defer resume()
	v := j.attach(b.ctx, sdk.WindowSize{}, func() { <-stall.Done() })
	// That is more than the streams on the way can hold.
	v.enter("head -c 16000000 /dev/zero | tr '\\0' x; echo; echo end $((6*7)); exit 4")
	ended, err := b.jobs().ReadJob(b.ctx, sdk.ReadJobRequest{ID: j.id, Follow: true})
	b.ok("ReadJob", err)
	equal(b.trial, "the exit code", ended.Result.ExitCode, 4)
	resume()
	v.returns(sdk.JobEnded, 4)
	v.sees("end 42")
}
