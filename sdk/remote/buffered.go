package remote

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/agent"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/tunnel"
)

type buffered struct {
	call               BufferFunc
	maxLine, maxOutput int
}

// dataWithin returns how many bytes of data fit in a line or an output of that size, beside
// the script or a login's greeting.
func dataWithin(size int) int {
	const rest = 4 << 10
	return (size - rest) / 4 * 3
}

func (t buffered) run(ctx context.Context, m *machine, ref sdk.Ref, s script) (outcome, error) {
	output, failure := t.call(ctx, m.command(ref, s))
	result, err := readOutcome(bufio.NewReader(strings.NewReader(output)))
	return result, explain(ctx, err, failure, "")
}

func (t buffered) upload(ctx context.Context, m *machine, ref sdk.Ref, draft string, content []byte) error {
	parts, ctx := errgroup.WithContext(ctx)
	parts.SetLimit(4)
	for i, part := range slices.Collect(slices.Chunk(content, dataWithin(t.maxLine))) {
		parts.Go(func() error {
			s := script{writeScript + `echo "$4" | base64 -d` + writeEnd, []string{draft, fmt.Sprintf("%06d", i), base64.StdEncoding.EncodeToString(part)}}
			return persist(ctx, func(ctx context.Context) error {
				_, err := t.run(ctx, m, ref, s)
				return err
			})
		})
	}
	return parts.Wait()
}

// persist repeats a call that is safe to repeat, for about 3 s. One of so many calls is bound to
// fail now and then, and should not end the command that it carries.
func persist(ctx context.Context, call func(context.Context) error) error {
	for pause := 50 * time.Millisecond; ctx.Err() == nil; pause *= 2 {
		attempt, cancel := context.WithTimeout(ctx, 2*agent.LongestPoll)
		err := call(attempt)
		cancel()
		if sdk.CodeOf(err) != sdk.CodeUnavailable || pause > 2*time.Second {
			return err
		}
		_ = sdk.Sleep(ctx, pause) // the loop checks ctx
	}
	return ctx.Err()
}

func (t buffered) connect(ctx context.Context, m *machine, req agent.Request) (connection, error) {
	key := tunnel.NewKey()
	req.Op, req.PublicKey = agent.OpTunnel, key.PublicKey().Bytes()
	opened, err := m.call(ctx, req)
	if err != nil {
		return connection{}, err
	}
	end := tunnel.NewEnd(2 * t.maxLine)
	stream, err := end.Open(key, opened.PublicKey)
	if err != nil {
		return connection{}, err
	}
	c := carrier{m, end, agent.Request{ID: req.ID, Owner: req.Owner, Tunnel: opened.Tunnel}}
	carrying, stop := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(carrying, func() { _ = end.Close() }) // it never fails
	go func() {
		// A bridge that has ended is left to receive, which may still be bringing its last data.
		if c.send(carrying, dataWithin(t.maxLine)) != nil {
			stop()
		}
	}()
	go func() {
		defer stop()
		c.receive(carrying, dataWithin(t.maxOutput))
	}()
	hangUp := sync.OnceValue(func() error {
		if carrying.Err() == nil {
			stop()
			c.hangUp(context.WithoutCancel(ctx))
		}
		return nil
	})
	return connection{closing{stream, stream, hangUp}, carrying.Done(), opened.GuestPID}, nil
}

// carrier moves a tunnel's bytes. When it gives up, the stream ends, and its user asks what
// became of the sandbox.
type carrier struct {
	machine *machine
	end     tunnel.End
	base    agent.Request
}

func (c carrier) exchange(ctx context.Context, req agent.Request) (reply agent.Reply, err error) {
	err = persist(ctx, func(ctx context.Context) error {
		reply, err = c.machine.call(ctx, req)
		return err
	})
	return reply, err
}

func (c carrier) send(ctx context.Context, limit int) (err error) {
	req := c.base
	for req.Op = agent.OpSend; ; {
		if req.Data, err = c.end.Out.Next(ctx, req.Offset, limit); err != nil {
			return err
		}
		reply, err := c.exchange(ctx, req)
		if err != nil || reply.Closed {
			return err
		}
		req.Offset = reply.Offset
	}
}

func (c carrier) receive(ctx context.Context, limit int) {
	req := c.base
	for req.Op, req.Limit = agent.OpReceive, limit; ; {
		reply, err := c.exchange(ctx, req)
		if err != nil || reply.Closed {
			return
		}
		if req.Offset, err = c.end.In.Put(ctx, req.Offset, reply.Data); err != nil {
			return
		}
	}
}

func (c carrier) hangUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	req := c.base
	req.Op = agent.OpHangUp
	_, _ = c.machine.call(ctx, req) // a bridge that misses this exits once it is no longer asked
}
