package e2b

import "github.com/sbx-provisioner/sbx/sdk"

// NewForStandIn waits less for a request that may have been sent. A plugin that
// is killed between noting a request and sending it costs the next one that
// whole wait, which is 70 s for E2B. The stand-in holds no request so long, and
// one that did land later would fail a check, not pass it.
func NewForStandIn() sdk.Plugin { return plugin{version: "test", requestLife: createTimeout} }
