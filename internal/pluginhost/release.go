package pluginhost

import (
	"github.com/sbx-provisioner/sbx/internal/model"
)

// For returns a manager in which a release's program serves its plugin's name,
// whatever else has that name. It is closed with m.
func (m *Manager) For(release model.Release, program string) *Manager {
	inner, _ := m.releases.Get(program, func() (*Manager, error) {
		return &Manager{options: m.options, release: release, program: program}, nil
	})
	return inner
}
