package guest

import (
	"context"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (*server) StartService(context.Context, sdk.ServiceRequest) error {
	return sdk.Errorf(sdk.CodeUnsupported, "services")
}

func (*server) StopService(context.Context, sdk.StopServiceRequest) error { return nil }

func (*server) Services(context.Context) ([]sdk.ServiceStatus, error) { return nil, nil }
