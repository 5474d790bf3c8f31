package gateway

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/proxy"
)

func saved(t *testing.T, w *logWriter) Log {
	t.Helper()
	w.save()
	log, err := w.folder.Log()
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func TestFloodOfRefusalsIsBoundedAndPushesOutNothingAllowed(t *testing.T) {
	w := openLog(Folder(t.TempDir()))
	w.add(proxy.Entry{Kind: proxy.Connection, Target: "example.com:443"})
	refuse := func(target string) {
		w.add(proxy.Entry{Kind: proxy.Connection, Target: target, Refusal: &hostrule.Refusal{Reason: "no"}})
	}
	var clients sync.WaitGroup
	for i := range 2 * maxEntries {
		clients.Go(func() { refuse(fmt.Sprint("example.org:", i)) })
	}
	clients.Wait()
	refuse("again")
	w.save()

	w = openLog(w.folder) // as the next gateway does
	refuse("other")
	refuse("again")
	log := saved(t, w)
	if len(log.Entries) != 1+maxEntries || log.Dropped != maxEntries+2 || log.Entries[0].Target != "example.com:443" {
		t.Fatalf("got %d entries from %+v, and %d dropped", len(log.Entries), log.Entries[0], log.Dropped)
	}
	if newest := log.Entries[maxEntries-1:]; newest[0].Target != "other" || newest[1].Target != "again" || newest[1].Count != 2 {
		t.Errorf("the newest are %+v", newest)
	}
}

func TestLookupOfBothKindsOfAddressCountsOnce(t *testing.T) {
	w := openLog(Folder(t.TempDir()))
	for _, step := range []struct {
		ipv6  bool
		count int
	}{{true, 1}, {false, 1}, {false, 2}, {true, 2}, {true, 3}} {
		w.add(proxy.Entry{Kind: proxy.Lookup, Target: "example.com", IPv6: step.ipv6})
		if log := saved(t, w); len(log.Entries) != 1 || log.Entries[0].Count != step.count {
			t.Fatalf("got %+v, want a count of %d", log, step.count)
		}
		w = openLog(w.folder)
	}
}

func TestNoClientWaitsForTheDisk(t *testing.T) {
	w := openLog(Folder(t.TempDir()))
	w.saving.Lock() // as during a write that hangs
	w.add(proxy.Entry{Kind: proxy.Connection, Target: "example.com:443"})
	w.add(proxy.Entry{Kind: proxy.Lookup, Target: "example.org", Refusal: &hostrule.Refusal{Reason: "no"}})
	w.saving.Unlock()
	if log := saved(t, w); len(log.Entries) != 2 {
		t.Errorf("got %+v", log)
	}
}

func TestFirstReleasesRefusalsAreRead(t *testing.T) {
	f := Folder(t.TempDir())
	const text = `[{"target":"example.com:80","reason":"no rule","add":["example.com:80"],"time":"2026-01-01T00:00:00Z","count":3}]`
	if err := os.WriteFile(f.path(refusalsFile), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	log := saved(t, openLog(f))
	if len(log.Entries) != 1 || log.Entries[0].Count != 3 || len(log.Entries[0].Judge(hostrule.List{}).Add) != 1 {
		t.Errorf("got %+v", log)
	}
}

func TestAdviceFollowsTheRules(t *testing.T) {
	private := netip.MustParseAddr("10.0.0.1")
	allowed := Entry{Kind: proxy.Connection, Target: "a.example.com:443", Addr: private}
	refused := Entry{Kind: proxy.Connection, Target: "a.example.com:443", Addr: private, Reason: "old", Add: []string{"old"}, ByRule: true}
	lookup := Entry{Kind: proxy.Lookup, Target: "a.example.com", Reason: "old", ByRule: true}
	const both = "[a.example.com:443 10.0.0.1:443]"
	for _, c := range []struct {
		entry             Entry
		allow, deny, want string
	}{
		{allowed, "* 10.0.0.0/8", "", "false [] " + both},
		{allowed, "*", "", "true [] " + both},
		{allowed, "*", "10.0.0.1", "true [] []"},
		{refused, "", "", "false [a.example.com:443] " + both},
		{refused, "*", "", "false [10.0.0.1:443] " + both},
		{refused, "* 10.0.0.1", "", "true [] " + both},
		{refused, "*", "*.example.com", "false [] []"},
		{lookup, "", "", "false [a.example.com] [a.example.com]"},
		{lookup, "a.example.com:22", "", "true [] [a.example.com]"},
		{Entry{Kind: proxy.Connection, Target: "a.example.com:443", Reason: "its Host differs"}, "*", "", "false [] []"},
		{Entry{Kind: proxy.Lookup, Target: "*.example.com", Reason: "old", ByRule: true}, "", "", "false [] []"},
	} {
		rules, err := hostrule.Parse(strings.Fields(c.allow), strings.Fields(c.deny))
		v := c.entry.Judge(rules)
		if got := fmt.Sprint(v.Outdated, v.Add, v.Cover); err != nil || got != c.want {
			t.Errorf("%+v under %q less %q: got %s and %v, want %s", c.entry, c.allow, c.deny, got, err, c.want)
		}
	}
}
