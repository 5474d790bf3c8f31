package project

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// PortableIDs are digests that identify the project without state, the best first: of its
// name, of its place in the repository that it was cloned from, and of its id.
func (p *Project) PortableIDs(ctx context.Context) (ids []string) {
	add := func(parts ...string) {
		ids = append(ids, fmt.Sprintf("%.16x", sha256.Sum256([]byte(model.JSONText(parts)))))
	}
	if cfg, err := p.Config(ctx); err == nil && cfg.Name() != "" {
		add(cfg.Name())
	}
	if origin, within := originOf(ctx, p.Source.Root); origin != "" {
		add(origin, within)
	}
	for _, id := range p.IDs() {
		add(id)
	}
	return ids
}

// originOf returns the URL that a folder's repository was cloned from, if any, and its path there.
func originOf(ctx context.Context, dir string) (origin, within string) {
	if dir == "" {
		return "", ""
	}
	top, names := hostgit.FindTop(dir)
	if top == "" {
		return "", ""
	}
	found, err := hostgit.Query(ctx, top, "", "config", "-z", "--get", "remote.origin.url")
	if err != nil || len(found) == 0 {
		return "", ""
	}
	origin = found[0]
	if parsed, err := url.Parse(origin); err == nil {
		parsed.User = nil // CI puts each job's token there
		origin = parsed.String()
	}
	return strings.TrimSuffix(origin, ".git"), strings.Join(names, "/")
}
