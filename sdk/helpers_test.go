package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := sdk.Sleep(ctx, time.Hour); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestExcerpt(t *testing.T) {
	for _, c := range []struct {
		limit      int
		text, want string
	}{
		{0, " a\x1b[2J\r\n\tb\u009b\x7f\xff\n", "a[2J\n\tb\ufffd"},
		{0, strings.Repeat("x", 3000), strings.Repeat("x", 2048)},
		{3, "abé", "ab\ufffd"},
	} {
		excerpt := sdk.Excerpt{Limit: c.limit}
		for _, half := range []string{c.text[:len(c.text)/2], c.text[len(c.text)/2:]} {
			if n, err := fmt.Fprint(&excerpt, half); n != len(half) || err != nil {
				t.Fatalf("wrote %d bytes of %d: %v", n, len(half), err)
			}
		}
		if got := excerpt.String(); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
