package subcommand

import (
	"os"
	"strings"
	"testing"
)

func TestInstallRefusesAnotherDigest(t *testing.T) {
	target := t.TempDir() + "/sbx"
	if err := install(target, strings.Repeat("0", 64)); err == nil || !strings.Contains(err.Error(), "SHA-256") {
		t.Errorf("got %v, want an error about the digest", err)
	}
	if _, err := os.Stat(target); err == nil {
		t.Error("it was installed all the same")
	}
}

func TestSignallingSubcommandsNeedASandbox(t *testing.T) {
	if os.Getenv("SBX_SANDBOX") != "" {
		t.Skip("the tests are running in a sandbox")
	}
	ran := false
	if err := onlyInSandbox(func() error { ran = true; return nil }); err == nil || ran {
		t.Errorf("got %v, and the subcommand ran: %t; want it refused", err, ran)
	}
}
