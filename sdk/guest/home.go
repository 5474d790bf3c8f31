package guest

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/guest/account"
)

// setUpUser gives the sandbox's user a writable home and a passwd entry, as far as the
// container's mounts allow. Commands run without them too, so nothing here is an error.
func (s *server) setUpUser(c *Container) {
	if len(c.SpareHomes) == 0 {
		return
	}
	// Whether the workspace can be written is the policy's choice.
	if home := filepath.Clean(s.env["HOME"]); !strings.HasPrefix(home+"/", s.workspace+"/") {
		homes := []string{home}
		if s.user.UID != 0 { // only the policy keeps root from its home
			homes = append(homes, c.SpareHomes...)
		}
		if i := slices.IndexFunc(homes, s.user.MakeHome); i > 0 {
			s.env["HOME"] = homes[i]
		}
	}
	if s.user.UID == 0 || !c.RegisterUser || s.user.Register(s.env["HOME"]) != nil {
		return
	}
	if listed, err := account.Find(s.user.String()); err == nil {
		env := listed.Variables()
		maps.Copy(env, s.env)
		s.env = env
	}
}
