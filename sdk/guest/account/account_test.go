package account

import (
	"reflect"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestParseAccount(t *testing.T) {
	users := parseTable("# comment\nroot:x:0:0::/root:/bin/sh\napp:x:10:20:App:/home/app:/bin/sh\nbroken\n")
	groups := parseTable("app:x:20:\nstaff:x:50:other,app\nwheel:x:60:apple\n")
	for spec, want := range map[string]Account{
		"app":       {UID: 10, GID: 20, groups: []int{50}, name: "app", Home: "/home/app"},
		"10":        {UID: 10, GID: 20, groups: []int{50}, name: "app", Home: "/home/app"},
		"app:wheel": {UID: 10, GID: 60, name: "app", Home: "/home/app"},
		"77":        {UID: 77, GID: 77},
		"77:88":     {UID: 77, GID: 88},
	} {
		if got, err := parseAccount(spec, users, groups); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", spec, got, err, want)
		}
	}
	for _, spec := range []string{"nobody", "app:nogroup", "app:", ":20", "-1", "4294967295"} {
		if _, err := parseAccount(spec, users, groups); sdk.CodeOf(err) != sdk.CodeInvalid {
			t.Errorf("%s: got %v, want %s", spec, err, sdk.CodeInvalid)
		}
	}
}
