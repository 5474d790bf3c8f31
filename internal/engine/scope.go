package engine

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// CheckScope returns an error unless this backend is where the record was made.
// Anywhere else, "not found" would prove nothing.
func (b *Backend) CheckScope(ctx context.Context, record model.Record) error {
	host, err := b.Host(ctx)
	if err != nil || host.Scope == record.Scope {
		return err
	}
	if !host.ScopeIsCredential {
		return sdk.Errorf(sdk.CodeUnavailable,
			"it was made in %s, but backend %q now reaches %s; switch back, or if it is lost for good, forget it with `sbx state rm`",
			record.Scope, record.Spec.Backend.Name, host.Scope)
	}
	if slices.Contains(b.knownAliases(host.Scope), record.Scope) {
		return nil
	}
	aliases, err := b.aliases.Get(struct{}{}, func() ([]string, error) { return b.findAliases(ctx, host.Scope) })
	if err != nil || slices.Contains(aliases, record.Scope) {
		return err
	}
	return sdk.Errorf(sdk.CodeUnavailable,
		"it was made in %s, but backend %q now reaches %s, which has nothing that was made there; use a key of the account that made it, or if it has ended, forget it with `sbx state rm`",
		record.Scope, record.Spec.Backend.Name, host.Scope)
}

// findAliases returns the other credentials for this backend's account: the scopes
// of the records and snapshots that it lists. It stores them on disk, so that they
// are still known after those are gone.
func (b *Backend) findAliases(ctx context.Context, scope string) ([]string, error) {
	store, err := b.engine.Store(ctx)
	if err != nil {
		return nil, err
	}
	records, recordsErr := store.All(ctx)
	snapshots, snapshotsErr := store.AllSnapshots(ctx)
	sandboxes, err := b.listByID(ctx, store.Owner())
	if err := errors.Join(recordsErr, snapshotsErr, err); err != nil {
		return nil, err
	}
	aliases := append(b.knownAliases(scope), scope)
	addScopeOf := func(record model.Record) {
		if record.Spec.Backend.Plugin == b.Plugin && !slices.Contains(aliases, record.Scope) {
			aliases = append(append(aliases, record.Scope), b.knownAliases(record.Scope)...)
		}
	}
	for _, record := range records {
		if _, listed := sandboxes[record.ID]; listed {
			addScopeOf(record)
		}
	}
	if len(snapshots) > 0 {
		listed, err := b.Snapshots(ctx, sdk.ListRequest{Owner: store.Owner()})
		if err != nil && sdk.CodeOf(err) != sdk.CodeUnsupported {
			return nil, fmt.Errorf("listing snapshots: %w", err)
		}
		for _, snapshot := range snapshots {
			// A partial one proves nothing: the plugin may list it from a local note.
			if slices.ContainsFunc(listed, func(s sdk.Snapshot) bool { return s.ID == snapshot.ID && !s.Partial }) {
				addScopeOf(snapshot.Of)
			}
		}
	}
	aliases = slices.Compact(slices.Sorted(slices.Values(aliases)))
	if content, err := json.Marshal(aliases); err == nil && len(aliases) > 1 && os.MkdirAll(filepath.Dir(b.aliasFile(scope)), 0o700) == nil {
		for _, alias := range aliases {
			_ = atomicfile.WriteCache(b.aliasFile(alias), content) // if this fails, a sandbox that ends later shows as unreachable, not gone
		}
	}
	return aliases, nil
}

func (b *Backend) aliasFile(scope string) string {
	return filepath.Join(b.engine.Home, "scopes", fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(b.Plugin+"\x00"+scope))))
}

func (b *Backend) knownAliases(scope string) (aliases []string) {
	if content, err := os.ReadFile(b.aliasFile(scope)); err != nil || json.Unmarshal(content, &aliases) != nil {
		return nil
	}
	return aliases
}
