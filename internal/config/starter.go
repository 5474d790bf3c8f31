package config

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const starterHeader = `# Create it with "sbx apply", use it with "sbx exec dev -- COMMAND",
# and remove it with "sbx destroy".

`

const starterUnconfined = `# This host cannot confine processes, so commands are NOT isolated: they can
# read, write and reach whatever you can.
backend %q {
unconfined = true
}

policy "unconfined" {
level = "full"
network {
mode = "open"
}
}

`

const starterConfined = `# Commands write only to the workspace and have no network. To give them one,
# uncomment this block and the sandbox's policy line.
# policy "online" {
#   network { mode = "open" }
# }

`

const starterSandbox = `sandbox "dev" {
%s

# A copy of this folder, less .git and what git ignores.
workspace {
source = "."
exclude = [".env*"]
}
%s
# What "sbx run dev" runs.
# command = "make test"

# env = { CI = "true" }

# Runs once, when the sandbox is created.
# setup "deps" {
#   run = "make deps"
# }
}
`

// Starter returns a first configuration, with one sandbox on the default
// backend. suggested becomes its config block, so it can hold strings, numbers,
// booleans and collections of them. confined says that this host can isolate
// processes.
func Starter(suggested sdk.Settings, confined bool) []byte {
	out := bytes.NewBufferString(starterHeader)
	policy := "# policy = policy.online"
	if confined {
		out.WriteString(starterConfined)
	} else {
		fmt.Fprintf(out, starterUnconfined, model.DefaultBackend)
		policy = "policy = policy.unconfined"
	}
	fmt.Fprintf(out, starterSandbox, policy, starterConfig(suggested))
	return hclwrite.Format(out.Bytes())
}

func starterConfig(suggested sdk.Settings) string {
	var settings strings.Builder
	for _, name := range slices.Sorted(maps.Keys(suggested)) {
		var setting ctyjson.SimpleJSONValue
		if err := setting.UnmarshalJSON(suggested[name]); err == nil && !setting.IsNull() {
			fmt.Fprintf(&settings, "%s = %s\n", name, hclwrite.TokensForValue(setting.Value).Bytes())
		}
	}
	if settings.Len() == 0 {
		return ""
	}
	return fmt.Sprintf("\n# Suggested for this machine.\nconfig %q {\n%s}\n", model.DefaultBackend, &settings)
}
