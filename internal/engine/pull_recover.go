package engine

import (
	"context"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
)

// journals is where pulls keep theirs.
func (e *Engine) journals() string { return filepath.Join(e.home, "pulls") }

// mendSource leaves a source folder, if there is one, without a half-done pull.
func (p *Project) mendSource(ctx context.Context, source string) error {
	if source == "" {
		return nil
	}
	notes, err := changes.RecoverFolder(ctx, source, p.engine.journals())
	p.notices(notes)
	return err
}

func (p *Project) notices(notes []string) {
	for _, note := range notes {
		p.notice("%s", note)
	}
}
