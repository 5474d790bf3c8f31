package patch

import (
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

func splitLines(text string) []string { return slices.Collect(strings.Lines(text)) }

// searchDepth is the number of changed lines after which the library gives up
// and reports one large replacement.
const searchDepth = 100

// compare returns the edits that turn a into b, in order.
func compare(a, b []string) []lcs.Diff {
	edits := lcs.DiffLines(a, b)
	if added, removed := count(edits); added+removed < searchDepth {
		return edits
	}
	edits = nil
	var from anchor
	for _, to := range append(anchors(a, b), anchor{len(a), len(b)}) {
		if left, right := a[from.a:to.a], b[from.b:to.b]; !slices.Equal(left, right) {
			for _, e := range lcs.DiffLines(left, right) {
				edits = append(edits, lcs.Diff{Start: from.a + e.Start, End: from.a + e.End, ReplStart: from.b + e.ReplStart, ReplEnd: from.b + e.ReplEnd})
			}
		}
		from = anchor{to.a + 1, to.b + 1}
	}
	return edits
}

func count(edits []lcs.Diff) (added, removed int) {
	for _, e := range edits {
		added, removed = added+e.ReplEnd-e.ReplStart, removed+e.End-e.Start
	}
	return added, removed
}

// anchor is where a line is in each of two texts.
type anchor struct{ a, b int }

// anchors returns the longest series of lines that occur once in each text, and
// in the same order.
func anchors(a, b []string) []anchor {
	const repeated = -1
	places := func(lines []string) map[string]int {
		at := map[string]int{}
		for i, line := range lines {
			if _, seen := at[line]; seen {
				i = repeated
			}
			at[line] = i
		}
		return at
	}
	type series struct {
		last anchor
		rest *series
	}
	inA, inB := places(a), places(b)
	var best []*series // for each length, the one that ends earliest in b
	for i, line := range a {
		j, shared := inB[line]
		if !shared || j == repeated || inA[line] == repeated {
			continue
		}
		length, _ := slices.BinarySearchFunc(best, j, func(s *series, j int) int { return s.last.b - j })
		longer := &series{last: anchor{i, j}}
		if length > 0 {
			longer.rest = best[length-1]
		}
		if length == len(best) {
			best = append(best, nil)
		}
		best[length] = longer
	}
	found := make([]anchor, len(best))
	if len(best) > 0 {
		for i, s := len(best)-1, best[len(best)-1]; s != nil; i, s = i-1, s.rest {
			found[i] = s.last
		}
	}
	return found
}

// Merge combines two sets of edits to base. Like git, it fails if they differ
// in the same lines, or in lines next to each other.
func Merge(base, ours, theirs string) (merged string, ok bool) {
	type edit struct {
		start, end int
		text       string
	}
	old := splitLines(base)
	var edits []edit
	for _, side := range []string{ours, theirs} {
		lines, first := splitLines(side), len(edits)
		for _, e := range compare(old, lines) {
			text := strings.Join(lines[e.ReplStart:e.ReplEnd], "")
			if last := len(edits) - 1; last >= first && edits[last].end == e.Start {
				edits[last].end, edits[last].text = e.End, edits[last].text+text
			} else {
				edits = append(edits, edit{e.Start, e.End, text})
			}
		}
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return a.start - b.start })
	var out strings.Builder
	at := 0
	for i, e := range slices.Compact(edits) {
		if i > 0 && e.start <= at {
			return "", false
		}
		out.WriteString(strings.Join(old[at:e.start], "") + e.text)
		at = e.end
	}
	return out.String() + strings.Join(old[at:], ""), true
}
