// Command rig runs a command beside private container engines, and removes them afterwards.
package main

import (
	"os"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

func main() { os.Exit(rig.Main(os.Args[1:])) }
