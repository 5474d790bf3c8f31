package remote

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/internal/syncmap"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/agent"
)

// machine runs scripts and the agent.
type machine struct {
	transport transport
	root      string
	placing   syncmap.Map[string, chan struct{}] // a lock for each host name
}

// script is for sh, with the absolute root in $r. Its text has no single quote, backslash,
// exclamation mark or line break, so that every kind of login shell passes it on unchanged.
type script struct {
	text string
	args []string // from $2 on
}

// The words that follow [agent.Marker], besides [agent.Answered].
const (
	done    = "done"
	failed  = "failed"  // the output before it says why
	missing = "missing" // the agent is not there
)

const (
	// say begins with a line break, in case the last output lacks one. Some echos read backslashes.
	prologue = `exec 2>&1; say() { echo; printf %s "` + agent.Marker + `$*"; echo; exit; }; ` +
		`case $1 in /*) r=$1;; *) r=${HOME:?}/$1;; esac; ` +
		// Another user could have put programs there.
		`if [ -e "$r" ]; then [ -O "$r" ] || { echo "$r belongs to another user"; say ` + failed + `; }; fi; `

	// callScript gets the agent's name and a request.
	callScript = `a=$r/` + agent.ProgramsDir + `/$2-$(uname -m); [ -x "$a" ] && exec "$a" ` + agent.ModeArg + ` "$r" "$3"; ` +
		`used=no; [ -e "$r/` + agent.SandboxesDir + `" ] && used=yes; say ` + missing + ` $used $(uname -s) $(uname -m) $(uname -n)`
)

func (m *machine) command(ref sdk.Ref, s script) Command {
	words := []string{"sh", "-c", quote(prologue + s.text), "sh", quote(m.root)}
	for _, arg := range s.args {
		words = append(words, quote(arg))
	}
	return Command{Ref: sdk.Ref{ID: ref.ID, Owner: ref.Owner}, Line: strings.Join(words, " ")}
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// outcome is the line that ends a script's output.
type outcome struct{ word, rest string }

// noOutcome is the output of a command that ended without one.
type noOutcome struct{ output string }

func (e noOutcome) Error() string { return cmp.Or(e.output, "the command printed nothing") }

// readOutcome reads no further than the outcome's line.
func readOutcome(output *bufio.Reader) (outcome, error) {
	var before sdk.Excerpt
	for {
		line, err := output.ReadString('\n')
		if marked, ok := strings.CutPrefix(line, agent.Marker); ok {
			word, rest, _ := strings.Cut(strings.TrimSpace(marked), " ")
			if word == failed {
				return outcome{}, sdk.Errorf(sdk.CodeInvalid, "on the remote machine: %s", before.String())
			}
			return outcome{word, rest}, nil
		}
		if _, _ = io.WriteString(&before, line); err != nil {
			return outcome{}, noOutcome{before.String()}
		}
	}
}

// explain returns the error for a script, given those of reading its outcome and of running it.
// With no outcome, nothing is known of the sandbox.
func explain(ctx context.Context, reading, running error, stderr string) error {
	none, ok := errors.AsType[noOutcome](reading)
	switch {
	case !ok:
		return reading
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case running == nil:
		running = errors.New("no reply")
	}
	code := sdk.CodeOf(running)
	if code == sdk.CodeInternal || code == sdk.CodeCanceled {
		code = sdk.CodeUnavailable
	}
	if said := strings.TrimSpace(stderr + "\n" + none.output); said != "" {
		return sdk.Errorf(code, "running a command on the remote machine: %s (%w)", said, running)
	}
	return sdk.Errorf(code, "running a command on the remote machine: %w", running)
}

func refOf(req agent.Request) sdk.Ref { return sdk.Ref{ID: req.ID, Owner: req.Owner} }

// call has the agent carry out a request.
func (m *machine) call(ctx context.Context, req agent.Request) (agent.Reply, error) {
	return m.callBy(ctx, req, func(s script) (outcome, error) { return m.transport.run(ctx, m, refOf(req), s) })
}

// callBy is call with another way to run the script. If the agent is missing, it places it.
func (m *machine) callBy(ctx context.Context, req agent.Request, run func(script) (outcome, error)) (agent.Reply, error) {
	s := script{callScript, []string{agentName(), agent.Encode(req)}}
	result, err := run(s)
	if err == nil && result.word == missing {
		facts := append(strings.Fields(result.rest), "", "", "", "")
		used, system, architecture, host := facts[0] == "yes", facts[1], facts[2], facts[3]
		if !used && req.Op != agent.OpReserve { // a plan leaves the machine as it is
			return replyOfUnused(req)
		}
		if err = m.place(ctx, refOf(req), system, architecture, host); err == nil {
			result, err = run(s)
		}
	}
	if err != nil {
		return agent.Reply{}, err
	}
	return result.reply()
}

func replyOfUnused(req agent.Request) (agent.Reply, error) {
	if req.Op == agent.OpList || req.Op == agent.OpDestroy {
		return agent.Reply{}, nil
	}
	return agent.Reply{}, sdk.Errorf(sdk.CodeNotFound, "there is no sandbox %s on the remote machine", req.ID)
}

func (o outcome) reply() (agent.Reply, error) {
	if o.word != agent.Answered {
		return agent.Reply{}, sdk.Errorf(sdk.CodeUnavailable, "the guest was sent to the remote machine, but is not there; does each command reach the same machine?")
	}
	reply, err := agent.Decode[agent.Reply](o.rest)
	if err != nil {
		return reply, sdk.Errorf(sdk.CodeUnavailable, "the remote machine's reply was cut short or changed after %d bytes: %w", len(o.rest), err)
	}
	return reply, reply.Err()
}
