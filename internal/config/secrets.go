package config

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
)

// secretSet is the sensitive values seen so far.
type secretSet struct {
	texts    map[string]bool
	replacer *strings.Replacer // nil when texts has changed
}

func (s *secretSet) addValue(value cty.Value) {
	value, _ = value.UnmarkDeep()
	for _, part := range cty.DeepValues(value) {
		if text, ok := ctyval.Text(part); ok {
			s.add(text)
		}
	}
}

func (s *secretSet) add(secret string) {
	for line := range strings.Lines(secret) {
		line = strings.TrimSpace(line)
		quoted := strconv.Quote(line)
		inJSON := string(encode(line))
		spellings := []string{line, quoted[1 : len(quoted)-1], inJSON[1 : len(inJSON)-1]}
		if len(line) < 4 {
			// So short a text is also part of ordinary words.
			spellings = []string{quoted, inJSON}
		}
		for _, spelling := range spellings {
			if line != "" && !s.texts[spelling] {
				put(&s.texts, spelling, true)
				s.replacer = nil
			}
		}
	}
}

func (s *secretSet) scrub(text string) string {
	if s.replacer == nil {
		var pairs []string
		longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
		for _, secret := range slices.SortedFunc(maps.Keys(s.texts), longestFirst) {
			pairs = append(pairs, secret, stars(secret))
		}
		s.replacer = strings.NewReplacer(pairs...)
	}
	return s.replacer.Replace(text)
}

func stars(text string) string { return strings.Repeat("*", utf8.RuneCountInString(text)) }
