package state

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const maxLockPoll = 50 * time.Millisecond

// LockRequest asks for the right to change an instance.
type LockRequest struct {
	Instance  model.Instance
	Operation string        // what others are told this process is doing
	Timeout   time.Duration // zero tries once

	// Waiting, if set, is told once who has the lock, if anybody does.
	Waiting func(holder string)
}

// Lock takes an instance's lock. The kernel releases it if this process dies.
func (s *Store) Lock(ctx context.Context, req LockRequest) (unlock func(), err error) {
	name := sha256.Sum256([]byte(req.Instance.Project + "\x00" + req.Instance.Key))
	return lockFile(ctx, filepath.Join(s.lockDir, hex.EncodeToString(name[:16])), req.Operation, req.Timeout, req.Waiting)
}

func lockFile(ctx context.Context, path, operation string, timeout time.Duration, waiting func(holder string)) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("making the folder for locks: %w", err)
	}
	began := time.Now()
	for pause, told := time.Millisecond, false; ; pause = min(2*pause, maxLockPoll) {
		file, err := tryLock(path)
		if err != nil {
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
		if file != nil {
			// The note is a courtesy: a full disk must not stop a destroy.
			_ = file.Truncate(0)
			fmt.Fprintf(file, "sbx %s (pid %d, since %s)", operation, os.Getpid(), time.Now().Format(time.TimeOnly))
			return sync.OnceFunc(func() {
				_ = os.Remove(path) // or one file would stay for every instance there ever was
				_ = file.Close()
			}), nil
		}

		note, _ := os.ReadFile(path)
		holder := cmp.Or(string(note), "another sbx")
		if time.Since(began) >= timeout {
			return nil, diag.Errorf(sdk.CodeUnavailable, "This instance is locked",
				"The lock is held by %s. It is released when that process ends; to wait longer, raise --lock-timeout.", holder)
		}
		if !told && len(note) > 0 && waiting != nil {
			told = true
			waiting(holder)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryLock returns nil, and no error, when somebody else has the lock.
func tryLock(path string) (*os.File, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
			_ = file.Close()
			if errors.Is(err, syscall.EWOULDBLOCK) {
				return nil, nil
			}
			return nil, err
		}
		// The last holder may have removed the file since it was opened.
		held, err := file.Stat()
		if current, gone := os.Stat(path); err == nil && gone == nil && os.SameFile(held, current) {
			return file, nil
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
	}
}
