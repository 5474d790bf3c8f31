// Package remote makes a whole backend from one function, which runs a command line on a
// Linux machine. [Streaming] is for a function that has the command's input and output while
// it runs, as ssh does. [Buffered] is for one that only returns the output afterwards, as many
// HTTP APIs do.
//
// Each sandbox is a folder on that machine with a guest in it. The package sends the guest
// there, starts it, reaches it, tells a guest that has ended from a machine that cannot be
// reached, and removes what interrupted calls leave. It confines nothing.
//
// The machine needs sh, cat, chmod, mkdir, rm, uname and gzip, and for [Buffered] base64. It must
// run several commands at once, and let a process that has left its session outlive the command
// that started it.
//
// # A machine for each sandbox
//
// For a service that creates machines, embed the [Backend], and find the machine of each
// command by its [sdk.Ref]. Write Probe, List, Collect and Owners on the service's API. In Create,
// make the machine and then call [Backend.Create]; in Destroy, remove the machine.
package remote

import (
	"cmp"
	"context"
	"io"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/agent"
)

// RunIfRequested never returns if the process was started on the remote machine. Call it first
// in main, in place of [guest.RunIfRequested].
func RunIfRequested() {
	guest.RunIfRequested()
	agent.RunIfRequested()
}

// Command is a command for the remote machine.
type Command struct {
	// Ref has the id and owner of the sandbox that the command is for. It has no id in Probe,
	// List, Collect and Owners.
	Ref sdk.Ref

	// Line is for the machine's shell. It holds no secret in readable form.
	Line string
}

// Streams are a command's standard streams. They must pass every byte unchanged and without
// delay, so a terminal will not do. The end of Stdin must reach the command.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// A StreamFunc runs a command, and returns when it has ended or ctx has. It need not report an
// exit status. An error means [sdk.CodeUnavailable], unless it has a code of its own:
// [sdk.CodeNotFound] says that the sandbox's machine is gone.
type StreamFunc func(ctx context.Context, command Command, streams Streams) error

// A BufferFunc runs a command, which may take a minute, and returns its standard output. That is
// always text. Errors are as for a [StreamFunc].
type BufferFunc func(ctx context.Context, command Command) (output string, err error)

// Options adjust a [Backend]. The zero value has the defaults.
type Options struct {
	// Root is the machine's folder for all that the backend keeps. A relative one is in the
	// user's home. The default is .local/state/sbx-remote.
	Root string

	// MaxLine and MaxOutput are the most bytes that a [BufferFunc] can carry each way in one call.
	// The defaults are 120 KiB, since Linux allows an argument 128, and 1 MiB. The least is 8 KiB.
	MaxLine, MaxOutput int
}

// Streaming returns a backend that reaches each guest through the streams of one command.
func Streaming(run StreamFunc, options Options) (*Backend, error) {
	return newBackend(streaming{run}, options)
}

// Buffered returns a backend that reaches each guest through a series of commands. While it is
// connected, one of them is always waiting for output, for up to 10 s.
func Buffered(run BufferFunc, options Options) (*Backend, error) {
	const least = 8 << 10
	t := buffered{run, cmp.Or(options.MaxLine, 120<<10), cmp.Or(options.MaxOutput, 1<<20)}
	if min(t.maxLine, t.maxOutput) < least {
		return nil, sdk.Errorf(sdk.CodeInvalid, "a call must carry at least %d bytes each way", least)
	}
	return newBackend(t, options)
}

// transport is what differs between the two kinds of function.
type transport interface {
	// run returns the reply of a script.
	run(ctx context.Context, m *machine, ref sdk.Ref, s script) (outcome, error)

	// upload writes content into files of the draft folder, whose names sort in its order.
	upload(ctx context.Context, m *machine, ref sdk.Ref, draft string, content []byte) error

	// connect returns a stream to the guest, which outlives ctx.
	connect(ctx context.Context, m *machine, req agent.Request) (connection, error)
}

type connection struct {
	io.ReadWriteCloser
	ended    <-chan struct{}
	guestPID int
}
