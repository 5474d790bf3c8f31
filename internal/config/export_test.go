package config

import (
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config/budget"
)

// LowerBudget lets a test run out of steps sooner.
func LowerBudget(t *testing.T) {
	usual := budget.MaxSteps
	budget.MaxSteps /= 40
	t.Cleanup(func() { budget.MaxSteps = usual })
}
