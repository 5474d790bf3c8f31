package gateway

import (
	"os"

	"github.com/sbx-provisioner/sbx/sdk/internal/parent"
)

// A record names its parent proxies, so that a gateway goes the same way whichever command
// starts it. Their passwords are only in the environment of that command.

// deniedFile is there once a parent has turned down the running gateway's credentials.
const deniedFile = "denied"

// CurrentParents returns the proxies of this process's environment.
func CurrentParents() parent.Settings { return parent.Environment(os.Getenv).Settings() }

// Denied reports whether the last gateway to start lacks a parent's password.
func (f Folder) Denied() bool {
	_, err := os.Stat(f.path(deniedFile))
	return err == nil
}

func (s *Server) useParents() error {
	s.proxy.UseParents(s.first.Parents.Open(os.Getenv, func() {
		_ = os.WriteFile(s.folder.path(deniedFile), nil, 0o600) // the client is told either way
	}))
	return s.folder.remove(deniedFile)
}

// hasParentsOf reports whether the gateway can reach the outside as a record says.
func (s *Server) hasParentsOf(record Record) bool {
	return !record.Allowlist || record.Parents == s.first.Parents && !s.folder.Denied()
}
