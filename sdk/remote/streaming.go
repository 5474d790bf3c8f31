package remote

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/agent"
)

type streaming struct{ call StreamFunc }

func (t streaming) run(ctx context.Context, m *machine, ref sdk.Ref, s script) (outcome, error) {
	return t.runWith(ctx, m.command(ref, s), strings.NewReader(""))
}

func (t streaming) upload(ctx context.Context, m *machine, ref sdk.Ref, draft string, content []byte) error {
	_, err := t.runWith(ctx, m.command(ref, script{writeScript + "cat" + writeEnd, []string{draft}}), bytes.NewReader(content))
	return err
}

func (t streaming) runWith(ctx context.Context, command Command, stdin io.Reader) (outcome, error) {
	var stdout bytes.Buffer
	var stderr sdk.Excerpt
	failure := t.call(ctx, command, Streams{stdin, &stdout, &stderr})
	result, err := readOutcome(bufio.NewReader(&stdout))
	return result, explain(ctx, err, failure, stderr.String())
}

func (t streaming) connect(ctx context.Context, m *machine, req agent.Request) (conn connection, _ error) {
	req.Op = agent.OpRelay
	hangUp := func() {
		if conn.ReadWriteCloser != nil {
			_ = conn.Close() // its command has said all that it will
		}
	}
	reply, err := m.callBy(ctx, req, func(s script) (result outcome, err error) {
		hangUp()
		conn, result, err = t.start(ctx, m.command(refOf(req), s))
		return result, err
	})
	if conn.guestPID = reply.GuestPID; err != nil {
		hangUp()
	}
	return conn, err
}

// start returns a command's streams, once it has printed its outcome.
func (t streaming) start(ctx context.Context, command Command) (connection, outcome, error) {
	// The kernel's pipes, which a child process can be given as they are. It then sees its input
	// end when the plugin does, and os/exec does not wait for that input once it has exited.
	stdin, to, inErr := os.Pipe()
	from, stdout, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		_, _, _, _ = stdin.Close(), to.Close(), from.Close(), stdout.Close() // of those that are open
		return connection{}, outcome{}, err
	}
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	var failure error
	var stderr sdk.Excerpt
	go func() {
		failure = t.call(running, command, Streams{stdin, stdout, &stderr})
		close(ended)
		_, _ = stdin.Close(), stdout.Close() // a pipe always closes
	}()
	output := bufio.NewReader(from)
	stream := closing{output, to, func() error {
		cancel()
		return errors.Join(to.Close(), from.Close())
	}}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	result, err := readOutcome(output)
	if err == nil {
		return connection{ReadWriteCloser: stream, ended: ended}, result, nil
	}
	_ = stream.Close()
	<-ended
	return connection{}, result, explain(ctx, err, failure, stderr.String())
}

// closing is a stream with its own way to close.
type closing struct {
	io.Reader
	io.Writer
	close func() error
}

func (c closing) Close() error { return c.close() }
