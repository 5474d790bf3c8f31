// Package diag holds problems as data, until a view shows them.
package diag

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Severity is whether a problem stops the command.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Diagnostic is one problem.
type Diagnostic struct {
	Severity Severity  `json:"severity"`
	Code     sdk.Code  `json:"code"`
	Summary  string    `json:"summary"`
	Detail   string    `json:"detail,omitempty"`
	Address  string    `json:"address,omitempty"`
	Location *Location `json:"location,omitempty"`
	Missing  Missing   `json:"missing,omitempty"`
}

// Missing is what was not found, where a command could have failed for lack of either.
type Missing string

// The things that are told apart.
const (
	MissingSandbox Missing = "sandbox"
	MissingFile    Missing = "file"
)

// Location is a place in a file. Lines and columns count from 1, and columns
// count characters.
type Location struct {
	File      string `json:"file"`
	Line      int    `json:"line"`
	Column    int    `json:"column"`
	EndColumn int    `json:"end_column"` // just past the end, on the same line

	// Snippet is that line, with anything that may be a secret masked.
	Snippet string `json:"snippet,omitempty"`

	// Module is the address of the module that the file is in, and CalledFrom its module block.
	Module     string    `json:"module,omitempty"`
	CalledFrom *Location `json:"called_from,omitempty"`
}

// List is several problems. As an error it holds at least one of severity Error.
type List []Diagnostic

// HasErrors reports whether anything in l stops the command.
func (l List) HasErrors() bool {
	return slices.ContainsFunc(l, func(d Diagnostic) bool { return d.Severity == Error })
}

// Err returns l if it has errors, and otherwise nil.
func (l List) Err() error {
	if l.HasErrors() {
		return l
	}
	return nil
}

func (l List) Error() string {
	lines := make([]string, len(l))
	for i, d := range l {
		lines[i] = d.Summary
		if d.Location != nil {
			lines[i] = fmt.Sprintf("%s:%d: %s", d.Location.File, d.Location.Line, d.Summary)
		}
		if d.Detail != "" {
			lines[i] += ": " + d.Detail
		}
	}
	return strings.Join(lines, "\n")
}

// Nearest returns the choice that given is most likely a slip for, or "".
func Nearest(given string, choices []string) string {
	nearest, least := "", min(3, len(given)/2+1)
	for _, choice := range choices {
		if distance := slips(strings.ToLower(given), strings.ToLower(choice)); distance < least {
			nearest, least = choice, distance
		}
	}
	return nearest
}

// slips is the edit distance, but two neighbours that are swapped count as one.
func slips(a, b string) int {
	i := 0
	for i < min(len(a), len(b)) && a[i] == b[i] {
		i++
	}
	if len(a) == len(b) && i+1 < len(a) && a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:] {
		return 1
	}
	return levenshtein.Distance(a, b, nil)
}

// DidYouMean returns a sentence, with a space in front, that suggests the
// nearest choice, or "" if none is near.
func DidYouMean(given string, choices []string) string {
	if nearest := Nearest(given, choices); nearest != "" {
		return fmt.Sprintf(" Did you mean %q?", nearest)
	}
	return ""
}
