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
	a, b, list := errors.New("a"), errors.New("b"), diag.Errorf(sdk.CodeInvalid, "list", "")
	for _, test := range []struct {
		err  error
		want []string
	}{
		{nil, nil},
		{errors.Join(a, list, b), []string{"a", "list", "b"}},
		{errors.Join(a, b), []string{"a", "b"}},
		{fmt.Errorf("%w, and so %w; look in c", a, b), []string{"a, and so b; look in c"}},
		{fmt.Errorf("doing: %w", errors.Join(list, b)), []string{"list", "b"}},
	} {
		var got []string
		for _, problem := range diag.From(test.err) {
			got = append(got, problem.Summary)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%q gives %q, want %q", test.err, got, test.want)
		}
	}
}
