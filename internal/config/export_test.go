package config

import "testing"

// LowerBudget lets a test run out of steps sooner.
func LowerBudget(t *testing.T) {
	usual := maxSteps
	maxSteps /= 40
	t.Cleanup(func() { maxSteps = usual })
}
