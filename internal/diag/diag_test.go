package diag_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestFromLosesNothing(t *testing.T) {
	a, b, list := errors.New("a"), errors.New("b"), diag.Errorf(sdk.CodeInvalid, "list", "why")
	for _, test := range []struct {
		err  error
		want []string
	}{
		{nil, nil},
		{errors.Join(a, list, b), []string{"a|", "list|why", "b|"}},
		{errors.Join(a, b), []string{"a|", "b|"}},
		{fmt.Errorf("%w, and so %w; look in c", a, b), []string{"a, and so b; look in c|"}},
		{fmt.Errorf("doing: %w", errors.Join(list, b)), []string{"doing|", "list|why", "b|"}},
		{sdk.Errorf(sdk.CodeDenied, "%w\nIts record is kept.", list), []string{"list|why\nIts record is kept."}},
		{fmt.Errorf("first %w, then %w; try again", list, b), []string{"first|", "list|why", "then|", "b|try again"}},
	} {
		var got []string
		for _, problem := range diag.From(test.err) {
			got = append(got, problem.Summary+"|"+problem.Detail)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%q gives %q, want %q", test.err, got, test.want)
		}
	}
	if list[0].Detail != "why" {
		t.Errorf("From changed its argument to %+v", list)
	}
}

func TestAListHasTheCodeOfItsFirstError(t *testing.T) {
	list := slices.Concat(diag.Errorf(sdk.CodeDenied, "warning", "").AsWarnings(), diag.Errorf(sdk.CodeInvalid, "first", ""), diag.Errorf(sdk.CodeQuota, "second", ""))
	if got := sdk.CodeOf(fmt.Errorf("doing: %w", list)); got != sdk.CodeInvalid {
		t.Errorf("got %s", got)
	}
	if got := sdk.CodeOf(sdk.Errorf(sdk.CodeUnavailable, "%w", list)); got != sdk.CodeUnavailable {
		t.Errorf("the outer code lost to %s", got)
	}
}
