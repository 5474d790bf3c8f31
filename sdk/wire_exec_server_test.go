package sdk

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

// talker ignores signals, writes so many chunks with a pause before each, and exits.
type talker struct {
	Runtime
	chunks, size int
	pause        time.Duration
}

func (r talker) Exec(ctx context.Context, req ExecRequest) (ExecResult, error) {
	chunk := make([]byte, r.size)
	for i := range r.chunks {
		if err := Sleep(ctx, r.pause); err != nil {
			return ExecResult{}, err
		}
		if _, err := []io.Writer{req.Stdout, req.Stderr}[i%2].Write(chunk); err != nil {
			return ExecResult{}, err
		}
	}
	return ExecResult{ExitCode: 3, Reason: ExitNormal}, nil
}

func TestTimeoutWaitsForASlowReaderAndNotForTheSandbox(t *testing.T) {
	const timeout, endless = time.Second, 1 << 30
	for name, c := range map[string]struct {
		sandbox      talker
		read, within time.Duration
		want         int
	}{
		"a slow reader":  {talker{chunks: 8, size: chunkSize, pause: time.Millisecond}, time.Minute, 9 * time.Minute, 3},
		"silence":        {talker{chunks: 1, pause: time.Hour}, 0, timeout + KillGrace, TimeoutExitCode},
		"a trickle":      {talker{chunks: endless, size: 1, pause: time.Second / 3}, 0, timeout + KillGrace, TimeoutExitCode},
		"endless output": {talker{chunks: endless, size: chunkSize, pause: time.Millisecond}, time.Second, 2 * time.Minute, TimeoutExitCode},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				reader := chunkWriter(func([]byte) error {
					time.Sleep(c.read)
					return nil
				})
				start := time.Now()
				result, err := execWithTimeout(t.Context(), c.sandbox, ExecRequest{Timeout: timeout, Stdout: reader, Stderr: reader}, &controls{})
				if took := time.Since(start); err != nil || result.ExitCode != c.want || took > c.within {
					t.Errorf("got %+v, %v after %s; want %d within %s", result, err, took, c.want, c.within)
				}
			})
		})
	}
}
