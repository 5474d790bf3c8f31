package guest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

const visitArg = "visit"

// Visit describes a short-lived guest in the container of a service. It serves one connection
// on its standard streams, and its workspace is the folder that it is started in.
type Visit struct {
	// Folder, if set, is the [subcommand.ServiceInit.Folder] whose variables commands get,
	// in place of the guest's own.
	Folder string
}

// Args returns what follows the executable's name.
func (v Visit) Args() []string {
	encoded, _ := json.Marshal(v) // strings always encode
	return []string{self.ModeArg, visitArg, string(encoded)}
}

func runVisit(encoded string) error {
	var v Visit
	if err := json.Unmarshal([]byte(encoded), &v); err != nil {
		return fmt.Errorf("reading whom to visit: %w", err)
	}
	config := Config{ID: rand.Text(), Env: map[string]string{}, Container: &Container{SharedWorkspace: true}}
	var err error
	if config.Workspace, err = os.Getwd(); err != nil {
		return err
	}
	environ := os.Environ()
	if v.Folder != "" {
		if environ, err = subcommand.ServiceEnviron(v.Folder); err != nil {
			return err
		}
	}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		config.Env[name] = value
	}
	if err := self.BecomeSubreaper(); err != nil {
		return err
	}
	server, err := newServer(config, superviseChildren(config))
	if err != nil {
		return err
	}
	server.expiryTimer = newExpiryTimer(config, server.children)
	// A call that the end of the connection cancels must get to kill its command.
	var calls sync.RWMutex
	defer calls.Lock()
	return sdk.ServeGuestOnce(os.Stdin, os.Stdout, server, func() func() {
		calls.RLock()
		return calls.RUnlock
	})
}
