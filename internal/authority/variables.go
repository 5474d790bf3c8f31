package authority

import (
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const javaVariable = "JAVA_TOOL_OPTIONS"

// Apply points a command at the files that [Install] wrote, if any. A variable that the
// command has already stays, and Java's options are added to.
func Apply(installed model.Authorities, req *sdk.ExecRequest) {
	if installed.Folder == "" {
		return
	}
	for _, name := range bundleVariables {
		if _, given := req.Env[name]; !given && !slices.Contains(req.Secrets, name) {
			req.Env[name] = path.Join(installed.Folder, bundleFile)
		}
	}
	options, given := req.Env[javaVariable]
	if !given {
		options = installed.JavaOptions
	}
	if given || !slices.Contains(req.Secrets, javaVariable) {
		// The last of two wins. The variable has the shell's quotes, and no escapes.
		store := "-Djavax.net.ssl.trustStore='" + strings.ReplaceAll(path.Join(installed.Folder, javaFile), "'", `'"'"'`) + "'"
		req.Env[javaVariable] = strings.TrimSpace(store + " " + options)
	}
}
