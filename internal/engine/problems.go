package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// The codes of problems that no plugin reports.
const (
	codeConflict sdk.Code = "conflict" // a change would harm somebody's work
	codeFailed   sdk.Code = "failed"   // a command of the user's failed
)

// problemWith is an error about one sandbox.
func problemWith(address model.Address, code sdk.Code, summary, detail string, args ...any) diag.List {
	problems := diag.Errorf(code, summary, detail, args...)
	problems[0].Address = address.String()
	return problems
}

// failure names the sandbox and what was being done to it.
func failure(verb string, address model.Address, err error) error {
	if _, explained := errors.AsType[diag.List](err); err == nil || explained {
		return err
	}
	return problemWith(address, sdk.CodeOf(err), fmt.Sprintf("Could not %s %s", verb, address), "%s", sentence(err.Error()))
}

// someOf lists the first few names.
func someOf(names []string) string {
	const shown, longest = 3, 1000
	names = slices.Clone(names)
	for i, name := range names {
		if len(name) > longest { // a path of a deep tree
			names[i] = strings.ToValidUTF8(name[:60]+"…"+name[len(name)-60:], "")
		}
	}
	if len(names) > shown+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// sentence turns an error's text into a diagnostic's detail.
func sentence(text string) string {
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
