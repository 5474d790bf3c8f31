package model_test

import (
	"slices"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/model"
)

var addresses = []model.Address{
	{Block: "py", Kind: model.StringKey, Key: ""},
	{Block: "py", Kind: model.StringKey, Key: "2"},
	{Block: "py", Kind: model.StringKey, Key: "3.12"},
	{Block: "py", Kind: model.StringKey, Key: "a\"]\nb"},
	{Block: "sandbox"},
	{Block: "shard", Kind: model.IndexKey, Index: 2},
	{Block: "shard", Kind: model.IndexKey, Index: 10},
	{Block: "web"},
}

func TestAddressesSortAndReadBack(t *testing.T) {
	if !slices.IsSortedFunc(addresses, model.Address.Compare) {
		t.Error("the addresses do not compare in the order listed")
	}
	for _, address := range addresses {
		var read model.Address
		if err := read.UnmarshalText([]byte(address.String())); err != nil || read != address {
			t.Errorf("%s read back as %s, %v", address, read, err)
		}
	}
}

func TestSelectors(t *testing.T) {
	for name, want := range map[string][]int{
		"web": {7}, "sandbox.web": {7}, "sandbox": {4}, "shard": {5, 6}, "shard[2]": {5}, "shard.10": {6},
		`py["3.12"]`: {2}, "py.3.12": {2}, "py[3.12]": {2}, "py.2": {1}, `shard["2"]`: nil, "web.0": nil, "shard.02": nil,
	} {
		selector, err := model.ParseSelector(name)
		if err != nil {
			t.Fatal(err)
		}
		var got []int
		for i, address := range addresses {
			if selector.Matches(address) {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s matches %v, want %v", name, got, want)
		}
	}
	for _, name := range []string{"", "a b", "web[", "web[]", `py["3]`, "../x", "1st"} {
		if _, err := model.ParseSelector(name); err == nil {
			t.Errorf("%q was taken for a name", name)
		}
	}
}

func TestAddressesInModules(t *testing.T) {
	var all []model.Address
	for _, text := range []string{
		`sandbox.team["a/box"]`, `module.pool[2].sandbox.box`, `module.pool[10].sandbox.box[0]`, `module.team.sandbox.box`,
		`module.team.module.db.sandbox.box`, `module.team["a"].sandbox.box`, `module.team["a/b.c"].sandbox.box["d/e"]`,
	} {
		var address model.Address
		if err := address.UnmarshalText([]byte(text)); err != nil || address.String() != text {
			t.Fatalf("%s read back as %s, %v", text, address, err)
		}
		for _, name := range []string{text, address.Short(), address.Dotted()} {
			if selector, err := model.ParseSelector(name); err != nil || !selector.Matches(address) {
				t.Errorf("%s does not select %s: %v", name, address, err)
			}
		}
		all = append(all, address)
	}
	if !slices.IsSortedFunc(all, model.Address.Compare) {
		t.Error("the addresses do not compare in the order listed")
	}
	for name, want := range map[string][]int{
		"box": nil, "team": {0}, "pool/box": {1, 2}, "pool.2/box": {1}, "pool/box.0": {2}, "module.pool": {1, 2}, "module.pool[10]": {2},
		"team/": {3, 4, 5, 6}, "team/db/box": {4}, "module.team.module.db": {4}, `team["a"]/box`: {5}, "team.a/box": {0, 5},
	} {
		selector, err := model.ParseSelector(name)
		var got []int
		for i, address := range all {
			if selector.Matches(address) {
				got = append(got, i)
			}
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s matches %v, want %v: %v", name, got, want, err)
		}
	}
}
