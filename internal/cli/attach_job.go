package cli

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// leaveTimeout is how long the detach key waits for the job to take what was typed before it.
	leaveTimeout = 5 * time.Second

	// typeAhead is how many reads may wait for a job, so that the key works while that reads nothing.
	typeAhead = 4096
)

func (a *app) attachCommand() *cobra.Command {
	var keyName string
	cmd := &cobra.Command{
		Use:   "attach NAME [ID]",
		Short: "Join a job that has a terminal",
		Long: `Join a job that "sbx exec -t --detach" or "sbx shell --detach" started, with its
recent screen. With no ID, it joins the only such job that is running.

Ctrl-\ leaves the job running and exits with 0. Closing the terminal leaves it
running too. If the job ends, the exit code is as for exec.`,
		Example: `  sbx attach box
  sbx attach box k3x7q2ma --detach-key ctrl-q`,
		Annotations:       map[string]string{runsCommand: ""},
		ValidArgsFunction: a.completeJob,
		Args:              takes(1, 2),
	}
	cmd.RunE = a.inSandbox(func(ctx context.Context, box *sandbox.Sandbox, args []string) error {
		key := parseDetachKey(keyName)
		switch {
		case key == nil:
			return usageError(cmd, fmt.Sprintf("Unknown key %q", keyName), `Write ctrl- and one of \, ] or a letter other than h, i, j and m, as in ctrl-q.`)
		case a.view.JSON || !stdinIsTerminal() || !a.view.Out.IsTerminal():
			return usageError(cmd, "sbx attach needs a terminal", "Its stdin and stdout must be one, with no --json. `sbx logs NAME ID -F` follows a job without one.")
		}
		id, err := box.FindTerminalJob(ctx, strings.Join(args, ""))
		if err != nil {
			return err
		}
		a.signals.setIdle(true)
		a.view.Notice(fmt.Sprintf("Attached to job %s. Press %s to leave it running.", id, keyName))
		job, err := a.attach(ctx, box, id, key)
		switch {
		case err != nil:
			return leftRunning(ctx, err, "")
		case job.Status == sdk.JobRunning:
			a.view.Notice("Detached from job " + id + ", which is still running.")
			return nil
		}
		a.view.JobEnded(job)
		return exitCode(job.Result.ExitCode)
	})
	cmd.Flags().StringVar(&keyName, "detach-key", `ctrl-\`, "leave the job with this `KEY`")
	return cmd
}

// attach lends sbx's terminal to a job, and returns it as it was.
func (a *app) attach(ctx context.Context, box *sandbox.Sandbox, id string, key *regexp.Regexp) (sandbox.Job, error) {
	attached, leave := context.WithCancel(ctx)
	defer leave()
	var raw rawMode
	defer raw.leave()
	out := a.view.JobScreen(true)
	defer out.Restore()

	show := func(piece sdk.JobOutput) error {
		err := out.Show(piece)
		if err != nil {
			a.signals.hangUp()
		}
		return err
	}

	events := make(chan sdk.TerminalEvent, typeAhead)
	sizes := followWindow(attached)
	job, err := box.AttachJob(attached, id, show, sdk.Attachment{Size: windowSize(), Events: events, Joined: func() {
		raw.enter()
		go func() {
			relayTerminal(attached, readKeys(attached, key, a.signals.hangUp), sizes, events)
			time.AfterFunc(leaveTimeout, leave)
		}()
	}})
	if err != nil && attached.Err() != nil && ctx.Err() == nil {
		return sandbox.Job{Job: sdk.Job{ID: id, Status: sdk.JobRunning}}, nil
	}
	return job, err
}

// relayTerminal passes on keys and sizes until the keys end.
func relayTerminal(ctx context.Context, keys <-chan []byte, sizes <-chan sdk.WindowSize, events chan<- sdk.TerminalEvent) {
	defer close(events)
	for {
		var event sdk.TerminalEvent
		select {
		case event.Input = <-keys:
			if event.Input == nil {
				return
			}
		case event.Size = <-sizes:
		case <-ctx.Done():
			return
		}
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}
}

// readKeys yields what is typed, up to the detach key or the terminal's end.
func readKeys(ctx context.Context, detach *regexp.Regexp, hangUp func()) <-chan []byte {
	keys, stdin := make(chan []byte), &foregroundReader{closed: hangUp}
	go func() {
		defer close(keys)
		for last := false; !last; {
			typed := make([]byte, os.Getpagesize())
			n, err := stdin.Read(typed)
			if at := detach.FindIndex(typed[:n]); at != nil {
				n, last = at[0], true
			}
			select {
			case keys <- typed[:n]:
				last = last || err != nil
			case <-ctx.Done():
				return
			}
		}
	}()
	return keys
}

// parseDetachKey returns a pattern for what terminals send for a key, or nil. A program can have
// that changed, by the kitty protocol or xterm's modifyOtherKeys. Ctrl is 5 there, plus the lock keys.
func parseDetachKey(name string) *regexp.Regexp {
	letter, ok := strings.CutPrefix(strings.ToLower(name), "ctrl-")
	if !ok || len(letter) != 1 || !strings.ContainsAny(letter, `abcdefgklnopqrstuvwxyz\]`) {
		return nil
	}
	return regexp.MustCompile(fmt.Sprintf(`\x%02x|\x1b\[(%[2]d(:\d*)*;(5|69|133|197)(:1)?u|27;5;%[2]d~)`, letter[0]&0x1f, letter[0]))
}
