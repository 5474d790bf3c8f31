package main

import (
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestBadSettings(t *testing.T) {
	for words, settings := range map[string]object{
		"other than root": {"run_as": "0"},
		`"1000:100"`:      {"run_as": "node"},
		"keep one":        {"run_as": "1000", "user": "node"},
		"not a quantity":  {"requests": object{"cpu": "lots"}},
		"no spaces":       {"image": "two words"},
	} {
		_, err := parseSpec(sdk.Spec{Settings: must(sdk.EncodeSettings(settings))(t)})
		wantError(t, err, sdk.CodeInvalid, words)
	}
	_, err := parseSpec(sdk.Spec{Policy: sdk.Policy{Limits: sdk.Limits{Memory: 1 << 20}}})
	wantError(t, err, sdk.CodeInvalid, "32MiB")
}

func TestImpact(t *testing.T) {
	have := spec{Policy: sdk.Policy{Level: sdk.LevelWorkspaceWrite, Network: sdk.Network{Mode: sdk.NetworkOpen}}, Lifetime: sdk.Lifetime{TTL: time.Hour}}
	for _, c := range []struct {
		change func(*spec)
		want   sdk.Impact
		reason string
	}{
		{func(s *spec) { s.Lifetime = sdk.Lifetime{TTL: time.Minute, KeepAlive: time.Minute} }, sdk.ImpactNone, ""},
		{func(s *spec) { s.Policy.Level = sdk.LevelReadOnly }, sdk.ImpactRestart, "workspace"},
		{func(s *spec) { s.Policy.Network.Mode = sdk.NetworkNone }, sdk.ImpactRestart, "NetworkPolicy"},
		{func(s *spec) { s.Policy.Level = sdk.LevelFull }, sdk.ImpactReplace, "root filesystem"},
		{func(s *spec) { s.Policy.Limits.CPU = 1 }, sdk.ImpactReplace, "limits"},
		{func(s *spec) { s.Lifetime.TTL = 0 }, sdk.ImpactReplace, "deadline"},
		{func(s *spec) { s.Lifetime.TTL *= 2 }, sdk.ImpactReplace, "deadline"},
		{func(s *spec) { s.PullSecrets = []string{"login"} }, sdk.ImpactReplace, "settings"},
	} {
		want := have
		c.change(&want)
		if got, reason := impact(have, want); got != c.want || !strings.Contains(reason, c.reason) {
			t.Errorf("to %s: got %d (%s), want %d (%s)", want.encode(), got, reason, c.want, c.reason)
		}
	}
}
