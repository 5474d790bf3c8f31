package guest

import (
	"os"
	"strings"
	"testing"
)

func TestProgramForAnotherSystem(t *testing.T) {
	dir := t.TempDir()
	_, err := programBeside(dir+"/sbx", "riscv64")
	if want := "GOOS=linux GOARCH=riscv64 go build -o " + dir + "/sbx-guest-linux-riscv64 ./cmd/sbx-guest"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error that says %q", err, want)
	}

	own, err := readProgram("/proc/self/exe")
	if err != nil || own.Loader != "" {
		t.Skip("this test binary is not a static one for Linux")
	}
	if err := os.Symlink(own.Path, dir+"/sbx-guest-linux-riscv64"); err != nil {
		t.Fatal(err)
	}
	if found, err := programBeside(dir+"/sbx", "riscv64"); err != nil || found.Digest != own.Digest {
		t.Errorf("found %+v (%v), want the digest %s", found, err, own.Digest)
	}
}
