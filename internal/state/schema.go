package state

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// schemaVersion is the layout of the tables and of the documents in them. A new
// one needs a migration from the last, which internal/compat tests.
const schemaVersion = 2

// schema makes the tables of a new state, given the database's type for bytes.
func schema(bytesType string) string {
	return fmt.Sprintf(`
CREATE TABLE sbx_meta (
	version    INTEGER NOT NULL,
	owner      TEXT NOT NULL,
	digest_key TEXT NOT NULL
);
CREATE TABLE sbx_sandboxes (
	id       TEXT PRIMARY KEY,
	project  TEXT NOT NULL,
	instance TEXT NOT NULL,
	block    TEXT NOT NULL,
	manifest TEXT NOT NULL,
	record   TEXT NOT NULL
);
CREATE INDEX sbx_sandboxes_by_block ON sbx_sandboxes (project, instance, block);
CREATE INDEX sbx_sandboxes_by_manifest ON sbx_sandboxes (manifest);
CREATE TABLE sbx_snapshots (
	id       TEXT PRIMARY KEY,
	project  TEXT NOT NULL,
	manifest TEXT NOT NULL,
	record   TEXT NOT NULL
);
CREATE TABLE sbx_manifests (
	key  TEXT PRIMARY KEY,
	data %s NOT NULL
);
CREATE TABLE sbx_outputs (
	project  TEXT NOT NULL,
	instance TEXT NOT NULL,
	outputs  TEXT NOT NULL,
	PRIMARY KEY (project, instance)
);
INSERT INTO sbx_meta VALUES (%d, '%s', '%s');`, bytesType, schemaVersion, strings.ToLower(rand.Text()[:16]), rand.Text())
}

func (s *Store) readMeta(ctx context.Context) error {
	ctx, cancel := queryContext(ctx)
	defer cancel()
	var version int
	switch err := s.db.QueryRowContext(ctx, `SELECT version, owner, digest_key FROM sbx_meta`).Scan(&version, &s.owner, &s.digests.salt); {
	case err != nil:
		advice := "If it is damaged, restore it from a backup. Moving it away starts afresh, but sbx then forgets the sandboxes that it recorded."
		if s.shared {
			advice = "The user in SBX_STATE must be allowed to read and write the tables named sbx_*."
		}
		return diag.Errorf(sdk.CodeInternal, "State cannot be read", "%s: %v\n%s", s.location, err, advice)
	case version > schemaVersion:
		return diag.Errorf(sdk.CodeUnsupported, "State is from a newer sbx",
			"%s has schema version %d, and this sbx reads up to %d. Upgrade sbx.", s.location, version, schemaVersion)
	case version < schemaVersion:
		// A user who may only read still can, since records are upgraded as they are read.
		if err := s.migrate(ctx); !isReadOnly(err) {
			return s.fail("migrating records", err)
		}
	}
	return nil
}
