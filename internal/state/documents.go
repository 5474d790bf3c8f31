package state

import (
	"context"
	"encoding/json"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// A row is a document that is still to be decoded.
type row struct {
	id       string
	document []byte
}

// documents decodes the rows of a query that selects an id and a record. That
// is most of a large plan's work, so every processor takes a share.
func documents[Record model.Record | model.Snapshot](ctx context.Context, s *Store, kind, query string, args ...any) ([]*Record, error) {
	rows, err := s.rows(ctx, query, args...)
	if err != nil {
		return nil, s.fail("reading records", err)
	}
	records := make([]*Record, len(rows))
	var decoders errgroup.Group
	shares := min(runtime.GOMAXPROCS(0), len(rows))
	for share := range shares {
		decoders.Go(func() error {
			for i := share; i < len(rows); i += shares {
				records[i] = new(Record)
				if err := json.Unmarshal(rows[i].document, records[i]); err != nil {
					return s.fail("reading the damaged record of "+kind+" "+rows[i].id, err)
				}
				if _, err := s.upgrade(records[i]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return records, decoders.Wait()
}

func (s *Store) rows(ctx context.Context, query string, args ...any) (all []row, err error) {
	ctx, cancel := queryContext(ctx)
	defer cancel()
	rows, err := s.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var r row
		if err := rows.Scan(&r.id, &r.document); err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, rows.Err()
}

func values[Value any](pointers []*Value) []Value {
	all := slices.Grow([]Value(nil), len(pointers))
	for _, pointer := range pointers {
		all = append(all, *pointer)
	}
	return all
}
