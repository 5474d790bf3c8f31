package main

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sbx-provisioner/sbx/sdk"
)

// isAlias reports whether a cluster takes the name among a pod's hostAliases.
func isAlias(n sdk.Name) bool {
	return len(validation.IsDNS1123Subdomain(strings.ToLower(n.Name))) == 0
}

// nameWarnings is about the names that are new, and will not resolve.
func nameWarnings(want, have []sdk.Name, podExists bool) (warnings []string) {
	for _, n := range want {
		switch {
		case slices.Contains(have, n):
		case !isAlias(n):
			warnings = append(warnings, fmt.Sprintf("the name %s will not resolve, since a pod's host names have only letters, digits and inner hyphens; use %s", n.Name, n.Address))
		case podExists:
			warnings = append(warnings, fmt.Sprintf("the name %s will not resolve until the sandbox is replaced, since a pod's host names are fixed; use %s", n.Name, n.Address))
		}
	}
	return warnings
}
