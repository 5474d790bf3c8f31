package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
)

// tofuPlan returns a plan with no change, over so many resources. Applying them
// all would take OpenTofu many minutes, so it applies one, and its state is
// given the copies.
func (p *project) tofuPlan(count int) (plan step, err error) {
	const stateFile = "terraform.tfstate"
	declare := func(count int) error {
		return p.write("main.tf", fmt.Sprintf("resource \"terraform_data\" \"box\" {\n  count = %d\n}\n", count))
	}
	if err := declare(1); err != nil {
		return plan, err
	}
	if _, err := p.output("tofu", "apply", "-auto-approve"); err != nil {
		return plan, err
	}

	type object = map[string]json.RawMessage
	var state object
	var resources [1]object
	var first [1]object
	text, err := os.ReadFile(p.path(stateFile))
	err = errors.Join(err, json.Unmarshal(text, &state))
	err = errors.Join(err, json.Unmarshal(state["resources"], &resources))
	if err := errors.Join(err, json.Unmarshal(resources[0]["instances"], &first)); err != nil {
		return plan, fmt.Errorf("reading OpenTofu's state: %w", err)
	}
	instances := make([]object, count)
	for i := range instances {
		instances[i] = maps.Clone(first[0])
		instances[i]["index_key"] = json.RawMessage(strconv.Itoa(i))
	}
	// What was decoded always encodes.
	resources[0]["instances"], _ = json.Marshal(instances)
	state["resources"], _ = json.Marshal(resources)
	text, _ = json.Marshal(state)
	return p.step("tofu", "plan", "-detailed-exitcode"), errors.Join(p.write(stateFile, string(text)), declare(count))
}
