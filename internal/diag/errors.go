package diag

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// The codes of problems that no plugin reports.
const (
	CodeConflict sdk.Code = "conflict" // a change would harm somebody's work
	CodeFailed   sdk.Code = "failed"   // a command of the user's failed
)

// Errorf returns a list of one error.
func Errorf(code sdk.Code, summary, detail string, args ...any) List {
	return List{{Severity: Error, Code: code, Summary: summary, Detail: fmt.Sprintf(detail, args...)}}
}

// About is [Errorf] for an error about one sandbox.
func About(address fmt.Stringer, code sdk.Code, summary, detail string, args ...any) List {
	problems := Errorf(code, summary, detail, args...)
	problems[0].Address = address.String()
	return problems
}

// Failed names the sandbox and what was being done to it. It leaves nil, and an
// error that already holds diagnostics, as they are.
func Failed(verb string, address fmt.Stringer, err error) error {
	if _, explained := errors.AsType[List](err); err == nil || explained {
		return err
	}
	return About(address, sdk.CodeOf(err), fmt.Sprintf("Could not %s %s", verb, address), "%s", Sentence(err.Error()))
}

// NotFound says what is missing in each of err's "not found" problems that does not say yet.
// It leaves any other error as it is.
func NotFound(what Missing, err error) error {
	if sdk.CodeOf(err) != sdk.CodeNotFound {
		return err
	}
	problems := slices.Clone(From(err))
	for i, d := range problems {
		if d.Code == sdk.CodeNotFound && d.Missing == "" {
			problems[i].Missing = what
		}
	}
	return problems
}

// From returns the problems in err, which may be a List, a join or any error.
// Text that wraps a List is kept: what comes before it as an error of its own,
// and what follows it as detail.
func From(err error) List {
	var parts []error
	switch e := err.(type) { //nolint:errorlint // it unwraps one layer at a time
	case nil:
		return nil
	case List:
		return e
	case interface{ Unwrap() error }:
		parts = []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		parts = e.Unwrap()
	}
	text := err.Error()
	_, holdsList := errors.AsType[List](err)
	if isJoin := len(parts) > 1 && text == errors.Join(parts...).Error(); !holdsList && !isJoin {
		return fromText(sdk.CodeOf(err), text)
	}
	var all List
	for _, part := range parts {
		if before, after, found := strings.Cut(text, part.Error()); found {
			if before = strings.Trim(before, separators); before != "" {
				all = append(all, fromText(sdk.CodeOf(err), before)...)
			}
			text = after
		}
		all = append(all, From(part)...)
	}
	if text = strings.TrimLeft(text, separators); text != "" {
		last := &all[len(all)-1]
		last.Detail = strings.TrimLeft(last.Detail+"\n"+text, "\n")
	}
	return all
}

const separators = ":;, \n"

func fromText(code sdk.Code, text string) List {
	summary, detail, _ := strings.Cut(text, "\n")
	return List{{Severity: Error, Code: code, Summary: summary, Detail: detail}}
}

// Unwrap lets [sdk.CodeOf] find the code of the first error.
func (l List) Unwrap() error {
	for _, d := range l {
		if d.Severity == Error {
			return sdk.Errorf(d.Code, "%s", d.Summary)
		}
	}
	return nil
}

// AsWarnings returns a copy in which nothing stops the command.
func (l List) AsWarnings() List {
	warnings := slices.Clone(l)
	for i := range warnings {
		warnings[i].Severity = Warning
	}
	return warnings
}
