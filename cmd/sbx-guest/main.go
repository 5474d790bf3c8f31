// Command sbx-guest is the guest alone. Built as sbx-guest-linux-ARCH and put
// beside sbx, it serves sandboxes on a system where sbx itself cannot run.
package main

import (
	"fmt"
	"os"

	"github.com/sbx-provisioner/sbx/sdk/remote"
)

func main() {
	remote.RunIfRequested()
	fmt.Fprintln(os.Stderr, "This program runs inside sandboxes. Keep it beside sbx, which copies it there when needed.")
	os.Exit(1)
}
