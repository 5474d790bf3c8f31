package guardrail

import "strings"

// certainty is how a match treats the parts of a command that are not known yet.
type certainty bool

const (
	always   certainty = true  // whatever they turn out to be
	possibly certainty = false // for some value of them
)

// matches compares a command with a pattern, in which * is any text and ? is
// any character. "git push *" also matches "git push".
func matches(pattern, text string, how certainty) bool {
	pattern = strings.Join(strings.Fields(pattern), " ")
	bare, hasOptionalArguments := strings.CutSuffix(pattern, " *")
	return glob([]rune(pattern), []rune(text), how) || hasOptionalArguments && glob([]rune(bare), []rune(text), how)
}

// glob tracks every place in the pattern that the text so far can have reached,
// so its time is the product of the two lengths at worst.
func glob(pattern, text []rune, how certainty) bool {
	reached, next := make([]bool, len(pattern)+1), make([]bool, len(pattern)+1)
	spread := func(passable func(rune) bool) {
		for i, p := range pattern {
			reached[i+1] = reached[i+1] || reached[i] && passable(p)
		}
	}
	star := func(p rune) bool { return p == '*' }
	reached[0] = true
	spread(star)

	for at, c := range text {
		unknown := c == anyWord || c == anyText
		if unknown && how == possibly {
			spread(func(p rune) bool { return c == anyText || p != ' ' })
			continue
		}
		// An expansion that is empty also removes a space.
		mayVanish := how == possibly && c == ' ' && (at > 0 && text[at-1] == anyText || at+1 < len(text) && text[at+1] == anyText)
		clear(next)
		for i, here := range reached {
			inPattern := i < len(pattern)
			if here && (mayVanish || inPattern && pattern[i] == '*') {
				next[i] = true
			}
			if here && inPattern && !unknown && (pattern[i] == '?' || pattern[i] == c) {
				next[i+1] = true
			}
		}
		reached, next = next, reached
		spread(star)
	}
	return reached[len(pattern)]
}
