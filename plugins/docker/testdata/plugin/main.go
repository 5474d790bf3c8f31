// Command plugin is the Docker plugin alone, for building with cgo.
package main

import (
	"github.com/sbx-provisioner/sbx/plugins/docker"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

func main() {
	guest.RunIfRequested()
	sdk.Serve(docker.New("test"))
}
