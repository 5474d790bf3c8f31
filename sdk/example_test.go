package sdk_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// An error's kind survives wrapping, and the trip to sbx.
func ExampleErrorf() {
	outage := sdk.Errorf(sdk.CodeUnavailable, "asking the service: %w", errors.New("connection refused"))
	fmt.Println(sdk.CodeOf(fmt.Errorf("listing sandboxes: %w", outage)))
	fmt.Println(sdk.CodeOf(errors.New("no kind")))
	// Output:
	// unavailable
	// internal
}

// Defaults are the values that the fields had before.
func ExampleSettings_Decode() {
	// What sbx sends for disk = "1GiB" and boot_timeout = "90s".
	given := sdk.Settings{"disk": json.RawMessage("1073741824"), "boot_timeout": json.RawMessage("90000000000")}

	settings := struct {
		Region      string        `json:"region"`
		Disk        int64         `json:"disk"`
		BootTimeout time.Duration `json:"boot_timeout"`
	}{Region: "north"}
	if err := given.Decode(&settings); err != nil {
		fmt.Println(err)
	}
	fmt.Printf("%+v\n", settings)
	// Output: {Region:north Disk:1073741824 BootTimeout:1m30s}
}

// A sandbox's settings are recorded, so a token belongs to the backend.
func ExampleDescription_Check() {
	token := sdk.Schema{{Name: "token", Type: sdk.TypeString, Sensitive: true}}
	fmt.Println(sdk.Description{BackendSchema: token}.Check())
	fmt.Println(sdk.Description{SandboxSchema: token}.Check())
	// Output:
	// <nil>
	// in the sandbox schema, setting "token": it cannot be sensitive here
}

// This is how a spec is refused before a backend sees it.
func ExampleHost_Require() {
	host := sdk.Host{Capabilities: map[sdk.Capability]sdk.Support{
		sdk.CapLevelFull:   sdk.Supported("a virtual machine"),
		sdk.CapNetworkNone: sdk.Unsupported("this plan has no firewall", "upgrade the account"),
	}}
	spec := sdk.Spec{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkNone}}}
	fmt.Println(spec.Requires())
	fmt.Println(host.Require(spec.Requires()...))
	// Output:
	// [level.full network.none]
	// network.none is not available: this plan has no firewall; upgrade the account
}

// A backend keeps the time of creation, so that a restart does not prolong a ttl.
func ExampleLifetime_From() {
	created := time.Date(2026, time.March, 1, 9, 0, 0, 0, time.UTC)
	expiry := sdk.Lifetime{TTL: 2 * time.Hour, KeepAlive: 10 * time.Minute}.From(created)
	fmt.Println(expiry.At.Format(time.Kitchen), expiry.KeepAlive)
	// Output: 11:00AM 10m0s
}
