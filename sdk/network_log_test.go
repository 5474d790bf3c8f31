package sdk_test

import (
	"slices"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestLookupIsCoveredUnlessAConnectionShowsItsPort(t *testing.T) {
	entry := func(kind sdk.NetworkEntryKind, target string) sdk.NetworkEntry {
		return sdk.NetworkEntry{Kind: kind, Target: target, Refused: true, Cover: []string{target}}
	}
	log := sdk.NetworkLog{Entries: []sdk.NetworkEntry{
		entry(sdk.NetworkLookup, "a.example.com"), entry(sdk.NetworkLookup, "b.example.com"), entry(sdk.NetworkConnection, "b.example.com:22"),
		{Kind: sdk.NetworkLookup, Target: "denied.example.com", Refused: true},
	}}
	var got []string
	for _, e := range log.Covered() {
		got = append(got, e.Cover...)
	}
	if want := []string{"a.example.com", "b.example.com:22"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
