package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestReceiverGivesUp(t *testing.T) {
	// A sleep that returns at once stands in for the five minutes.
	output, err := exec.Command("sh", "-c", "sleep() { :; }\n"+awaitGuestScript).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "sent no guest") {
		t.Errorf("got %q (%v), want a failure that says why", output, err)
	}
}
