package workspace

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAsTreeAddsMissingFoldersAndDropsWhatIsBelowAFile(t *testing.T) {
	file := func(at string) Entry { return Entry{Path: at, Kind: KindFile} }
	tree := NewManifest([]Entry{
		file("a"), file("a.b/c/d"), file("a.b/c/e"), file("a/lost"), file("a/under/lost"), file("b"),
		{Path: "own", Kind: KindFolder, Mode: 0o700},
		file("own/f"),
	}).AsTree()
	if want := []string{"a", "a.b", "a.b/c", "a.b/c/d", "a.b/c/e", "b", "own", "own/f"}; !slices.Equal(tree.Paths(), want) {
		t.Fatalf("got %q, want %q", tree.Paths(), want)
	}
	if added, own := tree.Find("a.b/c"), tree.Find("own"); added.Kind != KindFolder || own.Mode != 0o700 {
		t.Errorf("the folders are %+v and %+v", added, own)
	}
}

func TestAStoredPathCannotLeaveTheWorkspace(t *testing.T) {
	for _, second := range []string{"a/..", "a/../x", "a/.b//c", "a/.b/"} {
		var m Manifest
		if err := m.UnmarshalBinary(Manifest{[]Entry{{Path: "a/.-", Kind: KindFolder}, {Path: second, Kind: KindFolder}}}.Encode()); err == nil {
			t.Errorf("%q was accepted", second)
		}
	}
}

func TestDigestsAreRecalledOnlyForTheSamePathAndStamp(t *testing.T) {
	b := Baseline{Dir: t.TempDir()}
	file := func(at string, stamp int64, sum byte) Entry {
		return Entry{Path: at, Kind: KindFile, ChangeTime: stamp, Digest: Digest{sum}}
	}
	if err := b.SaveStamps(Manifest{[]Entry{file("changed", 1, 1), file("gone", 2, 2), file("recent", 0, 3), file("same", 4, 4)}}); err != nil {
		t.Fatal(err)
	}
	recall := func() (sums []byte) {
		found := Manifest{[]Entry{file("changed", 9, 0), file("new", 2, 0), file("recent", 0, 0), file("same", 4, 0)}}
		b.RecallDigests(found)
		for _, e := range found.Entries {
			sums = append(sums, e.Digest[0])
		}
		return sums
	}
	if got, want := recall(), []byte{0, 0, 0, 4}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	name := filepath.Join(b.Dir, stampsFile)
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	data[len(data)-16]++ // in the last digest
	if err := os.WriteFile(name, data, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := recall(); slices.Max(got) != 0 {
		t.Errorf("a damaged file gave %v", got)
	}
}
