package bounded

import (
	"context"
	"errors"
	"io"
)

// Writer passes at most Left bytes on to To. Its fields tell why a write failed,
// which a subprocess or a remote call that does the writing would hide.
type Writer struct {
	To   io.Writer
	Left int64 // negative once the limit is exceeded
	Err  error // what To last returned
}

func (w *Writer) Write(p []byte) (n int, _ error) {
	if w.Left -= int64(len(p)); w.Left < 0 {
		return 0, errors.New("it is too large")
	}
	n, w.Err = w.To.Write(p)
	return n, w.Err
}

// Reader returns a reader that fails once ctx has ended.
func Reader(ctx context.Context, r io.Reader) io.Reader { return contextReader{ctx, r} }

type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
