// Command sbx-plugin-kubernetes is the backend whose sandboxes are pods.
//
// It is a module of its own, so that sbx does not carry client-go, and it uses
// nothing of sbx but the SDK.
package main

import (
	"runtime/debug"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// version is set by the linker for a release.
var version string

func main() {
	guest.RunIfRequested()
	klog.SetLogger(logr.Discard()) // client-go returns what matters, and logs each closed stream
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	sdk.Serve(plugin{})
}
