package provision

import (
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func TestOfflineSigns(t *testing.T) {
	for _, c := range []struct {
		command, output string
		likely          bool
	}{
		{"curl", "curl: (6) Could not resolve host: example.com", true},
		{"curl", "curl: (7) Failed to connect to 192.0.2.1 port 80 after 0 ms: Couldn't connect to server", true},
		{"npm ci", "npm ERR! code EAI_AGAIN\nnpm ERR! A complete log of this run can be found in:", true},
		{"pip install", "Failed to establish a new connection: [Errno -3] Temporary failure in name resolution", true},
		{"apt-get update", "  Temporary failure resolving 'example.com'", true},
		{"go mod download", "dial tcp: lookup example.com on [::1]:53: read: connection refused", true},
		{"wget", "wget: bad address 'example.com'", true},
		{"curl -fs https://example.com/install.sh", "", true},

		{"npm ci", "npm ERR! code EUSAGE\nnpm ERR! The `npm ci` command can only install with an existing package-lock.json", false},
		{"npm ci", "npm ERR! ERESOLVE could not resolve", false},
		{"npm run build", `✘ [ERROR] Could not resolve "./missing"`, false},
		{"npm run build", `Could not resolve './missing' from src/main.js`, false},
		{"./migrate", "dial tcp 127.0.0.1:5432: connect: connection refused", false},
		{"./migrate", "curl: (7) Failed to connect to localhost port 8080", false},
		{"curl -fs http://localhost:8080", "", false},
		{"curl https://example.com", "sh: 1: curl: not found", false},
		{"exit 7", "", false},
	} {
		var signs offlineSigns
		for line := range strings.Lines(c.output) {
			signs.read(line)
		}
		if got := signs.explain(model.Command{Line: c.command}); got != c.likely {
			t.Errorf("%s, with the output %q: got %v", c.command, c.output, got)
		}
	}
}
