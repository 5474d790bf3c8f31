package gateway

import (
	"fmt"
	"sync"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

func TestRefusalsAreBoundedAndCounted(t *testing.T) {
	log := &refusalLog{folder: Folder(t.TempDir())}
	var clients sync.WaitGroup
	for i := range 4 * maxRefusals {
		clients.Go(func() { log.add(&hostrule.Refusal{Target: fmt.Sprint("example.com:", i)}) })
	}
	clients.Wait()
	for _, target := range []string{"again", "other", "again"} {
		log.add(&hostrule.Refusal{Target: target})
	}
	entries, err := log.folder.Refusals()
	if err != nil || len(entries) != maxRefusals {
		t.Fatalf("got %d entries and %v, want %d", len(entries), err, maxRefusals)
	}
	if last := entries[maxRefusals-1]; last.Target != "again" || last.Count != 2 || entries[maxRefusals-2].Target != "other" {
		t.Errorf("the newest are %+v", entries[maxRefusals-2:])
	}
}
