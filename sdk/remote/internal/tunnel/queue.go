package tunnel

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
)

var errOffset = errors.New("the tunnel's ends disagree about an offset")

// Queue is the part of a stream that has been produced and not yet consumed. One producer
// uses either Write or Put, and one consumer either Read or Next.
type Queue struct {
	limit int

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change
	start   int64         // the offset of data
	data    []byte
	closed  bool
}

func newQueue(limit int) *Queue { return &Queue{limit: limit, changed: make(chan struct{})} }

// await is called with the lock, and returns with it.
func (q *Queue) await(ctx context.Context, ready func() bool) error {
	for !ready() && !q.closed && ctx.Err() == nil {
		changed := q.changed
		q.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		q.mu.Lock()
	}
	return ctx.Err()
}

func (q *Queue) announce() {
	close(q.changed)
	q.changed = make(chan struct{})
}

func (q *Queue) end() int64 { return q.start + int64(len(q.data)) }

// Put waits for room, and adds the part of data that the queue has not had yet. It returns
// the offset of the stream's end, also with an error.
func (q *Queue) Put(ctx context.Context, offset int64, data []byte) (end int64, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch err = q.await(ctx, func() bool { return len(q.data) < q.limit }); {
	case err != nil:
	case q.closed:
		err = io.ErrClosedPipe
	case offset > q.end():
		err = errOffset
	default:
		q.data = append(q.data, data[min(q.end()-offset, int64(len(data))):]...)
		q.announce()
	}
	return q.end(), err
}

// Next forgets all before offset, and waits for up to limit bytes from there. Once the queue is
// closed and has none, that is [io.EOF]. A call that a later one has overtaken gets nothing.
func (q *Queue) Next(ctx context.Context, offset int64, limit int) ([]byte, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if offset > q.end() {
		return nil, errOffset
	}
	if offset > q.start {
		q.data, q.start = q.data[offset-q.start:], offset
		q.announce()
	}
	switch err := q.await(ctx, func() bool { return q.end() > offset }); {
	case err != nil || offset < q.start:
		return nil, err
	case len(q.data) == 0:
		return nil, io.EOF
	}
	return slices.Clone(q.data[:min(limit, len(q.data))]), nil
}

func (q *Queue) Write(p []byte) (int, error) {
	q.mu.Lock()
	end := q.end()
	q.mu.Unlock()
	if _, err := q.Put(context.Background(), end, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (q *Queue) Read(p []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _ = q.await(context.Background(), func() bool { return len(q.data) > 0 }); len(q.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p, q.data)
	q.data, q.start = q.data[n:], q.start+int64(n)
	q.announce()
	return n, nil
}

// Close ends the stream after what the queue has.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.announce()
}
