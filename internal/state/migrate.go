package state

import (
	"context"
	"database/sql"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// migrate brings a state of version 1 to version 2, which has no digest that is
// cheap to test a guess against. Any number of processes may do so at once, and
// the next one finishes an interrupted migration.
func (s *Store) migrate(ctx context.Context) error {
	if err := rewrite[model.Record](ctx, s, "sbx_sandboxes"); err != nil {
		return err
	}
	if err := rewrite[model.Snapshot](ctx, s, "sbx_snapshots"); err != nil {
		return err
	}
	statements := []string{`UPDATE sbx_meta SET version = 2 WHERE version = 1`}
	if !s.shared {
		// Free pages and the log still hold old records.
		statements = []string{`VACUUM`, statements[0], `PRAGMA wal_checkpoint(TRUNCATE)`}
	}
	ctx, cancel := queryContext(ctx)
	defer cancel()
	for _, statement := range statements {
		if _, err := s.db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func rewrite[Document model.Record | model.Snapshot](ctx context.Context, s *Store, table string) error {
	rows, err := s.rows(ctx, `SELECT id, record FROM `+table+` ORDER BY id`) // so that two cannot deadlock
	if err != nil {
		return err
	}
	upgraded := map[int][]byte{}
	for i, row := range rows {
		document := new(Document)
		if json.Unmarshal(row.document, document) != nil {
			continue // whoever reads it reports that, and the other projects go on
		}
		changed, err := s.upgrade(document)
		if err == nil && changed {
			upgraded[i], err = json.Marshal(document)
		}
		if err != nil {
			return err
		}
	}
	return s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		for _, i := range slices.Sorted(maps.Keys(upgraded)) {
			// A record that was written meanwhile is newer.
			update := `UPDATE ` + table + ` SET record = $1 WHERE id = $2 AND record = $3`
			if _, err := tx.ExecContext(ctx, update, string(upgraded[i]), rows[i].id, string(rows[i].document)); err != nil {
				return err
			}
		}
		return nil
	})
}

// upgrade hardens the digests of a record or a snapshot. Every read does it too,
// since an older sbx that was running during the migration may have written since.
func (s *Store) upgrade(document any) (changed bool, err error) {
	record, isRecord := document.(*model.Record)
	if snapshot, ok := document.(*model.Snapshot); ok {
		record = &snapshot.Of
	}
	harden := func(digest string) string {
		if err != nil || digest == model.Unknown || strings.HasPrefix(digest, hardenedPrefix) {
			return digest
		}
		digest, err = s.harden(digest)
		changed = true
		return digest
	}
	before := record.Spec
	record.Spec.Secrets = maps.Clone(before.Secrets)
	for name, digest := range before.Secrets {
		record.Spec.Secrets[name] = harden(digest)
	}
	if changed && isRecord && len(before.Services) > 0 {
		// A service's revision is made from the digests, so it is as cheap as they were.
		record.Revisions = map[string]string{}
		for _, service := range before.Services {
			if old, now := before.Revision(service), record.Spec.Revision(service); old != now {
				record.Revisions[harden(old)] = now
			}
		}
	}
	for i, digest := range record.SetupSecrets {
		record.SetupSecrets[i] = harden(digest)
	}
	slices.Sort(record.SetupSecrets)
	return changed, err
}

// IsCurrent reports whether a service that runs with a revision matches its
// record, even if it was started before the record was migrated.
func (s *Store) IsCurrent(record model.Record, service model.Service, revision string) (bool, error) {
	want := record.Spec.Revision(service)
	if revision == want || len(record.Revisions) == 0 {
		return revision == want, nil
	}
	hardened, err := s.harden(revision)
	return record.Revisions[hardened] == want, err
}
