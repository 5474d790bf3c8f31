// Package apparmor gets sbx user namespaces where AppArmor withholds them, as on Ubuntu 24.04, and
// keeps them from the programs that sbx starts.
//
// The profile is in unconfined mode, which children inherit, so sbx leaves it for them. An enforced
// profile could shed itself by its exec rules, but under no_new_privs the kernel refuses that, and
// sbx could then start no git or hook. Stacking a second profile is allowed there, but would put
// those programs under rules that they do not have when a shell starts them.
package apparmor

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

const (
	folder = "/etc/apparmor.d"
	parser = "/sbin/apparmor_parser"
	abi    = "abi/4.0" // the first that has userns rules
)

// ownLabel matches the label of a process under any Profile.
var ownLabel = regexp.MustCompile(`^sbx-[0-9a-f]{8} \(unconfined\)\n?$`)

// Profile allows user namespaces to the program at a path, which has no link in it.
type Profile struct{ Program string }

// Name is the same for the same path, since AppArmor attaches neither of two profiles that name one.
func (p Profile) Name() string { return fmt.Sprintf("sbx-%.4x", sha256.Sum256([]byte(p.Program))) }

// Text is the profile in AppArmor's language.
func (p Profile) Text() string {
	return fmt.Sprintf(`# Lets sbx make the user namespaces of its sandboxes. sbx leaves this
# profile before it starts any other program, so that none inherits it.
abi <%s>,

profile %s "%s" flags=(unconfined) {
  userns,
}
`, abi, p.Name(), literal(p.Program))
}

// InstallScript is what root runs in sh to load the profile, now and at each boot. A profile that
// does not load is not kept, since it would fail AppArmor's service.
func (p Profile) InstallScript() string {
	return fmt.Sprintf(`PATH=/usr/bin:/bin
file=%s/%s
cat >$file <<'END'
%sEND
%s --replace --skip-cache $file || { rm $file; exit 1; }
`, folder, p.Name(), p.Text(), parser)
}

// literal escapes all that could be a pattern, a variable or the end of a string or a line.
func literal(path string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._- "
	var text strings.Builder
	for _, c := range []byte(path) {
		if strings.IndexByte(plain, c) >= 0 {
			text.WriteByte(c)
		} else {
			fmt.Fprintf(&text, `\x%02x`, c)
		}
	}
	return text.String()
}
