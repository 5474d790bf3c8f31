package awake

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"
)

func TestTimeoutEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, timeout := range []time.Duration{0, step / 2, step, 90*step + step/2} {
			began := time.Now()
			ctx, cancel := WithTimeout(t.Context(), timeout)
			<-ctx.Done()
			cancel()
			if took := time.Since(began); took != timeout || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
				t.Errorf("%s ended after %s with %v", timeout, took, ctx.Err())
			}
		}
	})
}

func TestSuspensionDoesNotCount(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for seconds")
	}
	const child = "SBX_TEST_SUSPENDED" // a shell would notice if its own child stopped
	if os.Getenv(child) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), child+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	const timeout = 3 * step
	ctx, cancel := WithTimeout(t.Context(), timeout)
	defer cancel()
	began := time.Now()
	if err := exec.Command("sh", "-c", fmt.Sprintf("kill -STOP %d; sleep 3; kill -CONT %[1]d", os.Getpid())).Run(); err != nil {
		t.Fatal(err)
	}
	<-ctx.Done()
	if took := time.Since(began); took < timeout+step {
		t.Errorf("it ended after %s, of which 3s were a suspension", took)
	}
}
