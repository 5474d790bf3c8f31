package engine

import (
	"os"
	"path/filepath"
	"time"

	"github.com/sbx-provisioner/sbx/internal/recovery"
)

func (e *Engine) logs() string { return filepath.Join(e.Home, "logs") }

// CreateLog makes a file, which only the user can read, for the output of a sandbox's step.
func (e *Engine) CreateLog(sandboxID string) (*os.File, error) {
	e.sweepLogs()
	if err := os.MkdirAll(e.logs(), 0o700); err != nil {
		return nil, err
	}
	return os.CreateTemp(e.logs(), sandboxID+"-*.log")
}

// sweepLogs removes the logs that are as old as saved work gets.
func (e *Engine) sweepLogs() {
	entries, _ := os.ReadDir(e.logs()) // the next sweep tries again
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) >= recovery.Lifetime {
			_ = os.Remove(filepath.Join(e.logs(), entry.Name()))
		}
	}
}
