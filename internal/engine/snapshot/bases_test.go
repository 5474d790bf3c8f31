package snapshot

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func TestSurplusBases(t *testing.T) {
	base := func(id, block string, idle time.Duration, size int64) model.Snapshot {
		of := model.Record{Address: model.Address{Block: block}}
		return model.Snapshot{ID: id, Kind: model.SnapshotBase, Phase: model.PhaseReady, Of: of, UsedAt: time.Now().Add(-idle), Size: size}
	}
	var many []model.Snapshot
	for i := range maxBases {
		many = append(many, base(strconv.Itoa(i), strconv.Itoa(i), time.Duration(i)*time.Hour, 1))
	}
	elsewhere, setup := base("elsewhere", "box", 0, maxBasesSize), base("setup", "box", 0, maxBasesSize)
	elsewhere.Of.Scope, setup.Kind = "another machine", model.SnapshotSetup

	made := base("made", "box", 0, 1<<30)
	for name, c := range map[string]struct {
		others []model.Snapshot
		want   []string
	}{
		"of one block":               {[]model.Snapshot{base("old", "box", 2*time.Hour, 1), base("last", "box", time.Hour, 1)}, []string{"old"}},
		"in number":                  {many, []string{"7"}},
		"in size":                    {[]model.Snapshot{base("fits", "a", time.Hour, 5<<30), base("over", "b", 2*time.Hour, 5<<30)}, []string{"over"}},
		"in age":                     {[]model.Snapshot{base("idle", "a", model.SetupLifetime, 1)}, []string{"idle"}},
		"only bases of that backend": {[]model.Snapshot{elsewhere, setup}, nil},
	} {
		if got := surplusBases(append(c.others, made), made); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
