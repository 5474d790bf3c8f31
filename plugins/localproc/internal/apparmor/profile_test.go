package apparmor

import (
	"os"
	"strings"
	"testing"
)

func TestAPathStaysText(t *testing.T) {
	text := Profile{Program: "/a b/\"'\\$*?[]{,}@^#é\nEND\n/sbx-1.0_x"}.Text()
	const want = ` "/a b/\x22\x27\x5c\x24\x2a\x3f\x5b\x5d\x7b\x2c\x7d\x40\x5e\x23\xc3\xa9\x0aEND\x0a/sbx-1.0_x" `
	if !strings.Contains(text, want) {
		t.Errorf("got\n%s\nwant the path as%s", text, want)
	}
}

func TestOnlyItsOwnProfileIsLeft(t *testing.T) {
	name := Profile{Program: "/bin/sbx"}.Name()
	for label, want := range map[string]bool{
		name + " (unconfined)\n": true,
		name + " (enforce)\n":    false,
		"vscode (unconfined)\n":  false,
		"unconfined\n":           false,
		"":                       false,
	} {
		if got := ownLabel.MatchString(label); got != want {
			t.Errorf("%q: got %v", label, got)
		}
	}
}

func TestThePackageHasTheSameProfile(t *testing.T) {
	profile := Profile{Program: "/usr/lib/sbx/sbx"}
	file := "\nprofile=" + folder + "/" + profile.Name() + "\n"
	for name, want := range map[string]string{
		"packaging/apparmor-profile": profile.Text(),
		"packaging/postinst":         file,
		"packaging/postrm":           file,
		".goreleaser.yaml":           "bindir: /usr/lib/sbx\n",
	} {
		if got, err := os.ReadFile("../../../../" + name); !strings.Contains(string(got), want) {
			t.Errorf("%s lacks this (%v):\n%s", name, err, want)
		}
	}
}
