package diag

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// SomeOf lists the first few names, and counts the rest.
func SomeOf(names []string) string {
	const shown, longest = 3, 1000
	names = slices.Clone(names)
	for i, name := range names {
		if len(name) > longest { // a path in a very deep tree
			names[i] = strings.ToValidUTF8(name[:60]+"…"+name[len(name)-60:], "")
		}
	}
	if len(names) > shown+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// Sentence turns an error's text into a diagnostic's detail.
func Sentence(text string) string {
	first, rest, more := strings.Cut(text, "\n")
	if first == "" {
		return text
	}
	// Only a plain word is capitalised: settings and paths keep their spelling.
	if word, _, _ := strings.Cut(first, " "); strings.Trim(word, "abcdefghijklmnopqrstuvwxyz") == "" && word != "sbx" {
		first = strings.ToUpper(first[:1]) + first[1:]
	}
	if !strings.ContainsAny(first[len(first)-1:], ".?:") {
		first += "."
	}
	if more {
		return first + "\n" + rest
	}
	return first
}

// CommandLine is an sbx command for the user to paste, quoted for a shell.
func CommandLine(words ...string) string {
	line := []string{"sbx"}
	for _, word := range words {
		quoted, err := syntax.Quote(word, syntax.LangBash)
		if err != nil { // only for a NUL byte
			quoted = strconv.Quote(word)
		}
		line = append(line, quoted)
	}
	return strings.Join(line, " ")
}
