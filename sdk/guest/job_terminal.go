package guest

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/screen"
)

const (
	// maxUnsent is how far a client may fall behind before it skips to the recent screen.
	maxUnsent = 2 << 20

	// redrawDelay lets a program see a size before that changes back.
	redrawDelay = 100 * time.Millisecond

	inputBacklog = 64
)

// jobTerminal shares a job's terminal among any number of clients. The job never waits for one.
type jobTerminal struct {
	input   chan []byte
	unread  []byte              // of input; only Read uses it
	resizes chan sdk.WindowSize // holds only the latest
	ended   <-chan struct{}

	mu       sync.Mutex
	splitter screen.Splitter
	recent   screen.Recent
	size     sdk.WindowSize

	// The last of the clients is the one that was used last. The terminal has its size, and
	// only it gets queries, so that each has one answer.
	clients []*terminalClient
}

// terminalClient's fields are guarded by its terminal's lock.
type terminalClient struct {
	size   sdk.WindowSize
	unsent []byte
	behind bool // it needs the recent screen
	wake   chan struct{}
}

func newJobTerminal(size sdk.WindowSize, ended <-chan struct{}) *jobTerminal {
	return &jobTerminal{input: make(chan []byte, inputBacklog), resizes: make(chan sdk.WindowSize, 1), ended: ended, size: size}
}

// Read gives the job its input, which outlasts every client.
func (t *jobTerminal) Read(p []byte) (int, error) {
	if len(t.unread) == 0 {
		select {
		case t.unread = <-t.input:
		case <-t.ended:
			return 0, io.EOF
		}
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

// show takes in the job's output.
func (t *jobTerminal) show(output []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.splitter.Split(output, func(token []byte) {
		receivers := t.clients
		switch {
		case !screen.Transient(token):
			t.recent.Add(token)
		case len(receivers) > 0 && !receivers[len(receivers)-1].behind:
			receivers = receivers[len(receivers)-1:]
		default:
			t.answer(token)
			return
		}
		for _, c := range receivers {
			if c.behind = c.behind || len(c.unsent) > maxUnsent; c.behind {
				c.unsent = nil
			} else {
				c.unsent = append(c.unsent, token...)
			}
		}
	})
	for _, c := range t.clients {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

// answer stands in for a terminal, since some programs give up if they get no reply.
func (t *jobTerminal) answer(query []byte) {
	if reply := screen.Answer(query); reply != "" {
		select {
		case t.input <- []byte(reply):
		default: // the job is not reading
		}
	}
}

// attach serves one client until it leaves or the job ends.
func (t *jobTerminal) attach(ctx context.Context, req sdk.ReadJobRequest) error {
	ctx, cancel := context.WithCancel(ctx)
	c := &terminalClient{behind: true, wake: make(chan struct{}, 1)}
	t.use(c, req.Attach.Size)
	req.Attach.Joined()
	left := make(chan struct{})
	go func() {
		defer close(left)
		t.receive(ctx, c, req.Attach.Events)
	}()
	defer func() {
		cancel()
		<-left
		t.remove(c)
	}()

	var shown screen.Modes
	for last := false; ; {
		output, replayed := t.take(c)
		if replayed {
			output, shown = append(shown.Leave(), output...), screen.Modes{}
		}
		new(screen.Splitter).Split(output, shown.See)
		if err := req.Output(sdk.JobOutput{Data: output}); err != nil || last {
			return err
		}
		select {
		case <-c.wake:
		case <-t.ended:
			last = true
		case <-left:
			return ctx.Err()
		}
	}
}

func (t *jobTerminal) receive(ctx context.Context, c *terminalClient, events <-chan sdk.TerminalEvent) {
	for {
		select {
		case event, open := <-events:
			if !open {
				return
			}
			if t.use(c, event.Size); len(event.Input) == 0 {
				continue
			}
			select {
			case t.input <- event.Input:
			case <-ctx.Done():
			}
		case <-ctx.Done():
			return
		}
	}
}

// take returns what a client has yet to see, and whether that starts over.
func (t *jobTerminal) take(c *terminalClient) (output []byte, replayed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	output, replayed = c.unsent, c.behind
	if c.unsent, c.behind = nil, false; !replayed {
		return output, false
	}
	output, whole := t.recent.Replay()
	if !whole && t.size.Columns > 1 {
		// Only a change of size makes every full-screen program draw all of its screen.
		t.resize(sdk.WindowSize{Columns: t.size.Columns - 1, Rows: t.size.Rows})
		time.AfterFunc(redrawDelay, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.resize(t.size)
		})
	}
	return output, true
}

// use makes a client the last, with a new size unless that is zero.
func (t *jobTerminal) use(c *terminalClient, size sdk.WindowSize) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if size != (sdk.WindowSize{}) {
		c.size = size
	}
	t.setClients(append(t.without(c), c))
}

func (t *jobTerminal) remove(c *terminalClient) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setClients(t.without(c))
}

func (t *jobTerminal) without(c *terminalClient) []*terminalClient {
	return slices.DeleteFunc(t.clients, func(other *terminalClient) bool { return other == c })
}

func (t *jobTerminal) setClients(clients []*terminalClient) {
	if t.clients = clients; len(clients) == 0 {
		return
	}
	if size := clients[len(clients)-1].size; size != t.size && size != (sdk.WindowSize{}) {
		t.size = size
		t.resize(size)
	}
}

// resize needs the lock.
func (t *jobTerminal) resize(size sdk.WindowSize) {
	select {
	case <-t.resizes:
	default:
	}
	t.resizes <- size
}
