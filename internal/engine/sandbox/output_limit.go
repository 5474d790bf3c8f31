package sandbox

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// outputLimit counts the bytes that a command's two streams may still write.
type outputLimit struct {
	mu      sync.Mutex
	left    int64
	reached chan struct{}
}

// limitOutput makes req pass on no more than limit bytes, and kills the command
// at the first byte beyond. With no limit it returns nil.
func limitOutput(ctx context.Context, cancel context.CancelFunc, req *sdk.ExecRequest, limit int64) *outputLimit {
	if limit <= 0 {
		return nil
	}
	l := &outputLimit{left: limit, reached: make(chan struct{})}
	req.Stdout, req.Stderr = limitedWriter{l, req.Stdout}, limitedWriter{l, req.Stderr}

	fromCaller, merged := req.Signals, make(chan sdk.Signal)
	req.Signals = merged
	go func() {
		for reached := l.reached; ; {
			signal, open := sdk.SignalKill, true
			select {
			case signal, open = <-fromCaller:
			case <-reached:
				reached = nil
				defer time.AfterFunc(sdk.KillGrace, cancel).Stop()
			case <-ctx.Done():
				return
			}
			if !open {
				fromCaller = nil
				continue
			}
			select {
			case merged <- signal:
			case <-ctx.Done():
			}
		}
	}()
	return l
}

func (l *outputLimit) exceeded() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.left < 0
}

type limitedWriter struct {
	*outputLimit
	to io.Writer
}

func (w limitedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.left < 0 {
		return len(p), nil
	}
	allowed := p[:min(int64(len(p)), w.left)]
	if w.left -= int64(len(p)); w.left < 0 {
		close(w.reached)
	}
	if w.to != nil {
		if _, err := w.to.Write(allowed); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
