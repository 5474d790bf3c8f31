package e2b

import (
	"context"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (*runtime) StartService(context.Context, sdk.ServiceRequest) error {
	return sdk.Errorf(sdk.CodeUnsupported, "services")
}

func (*runtime) StopService(context.Context, sdk.StopServiceRequest) error { return nil }

func (*runtime) Services(context.Context) ([]sdk.ServiceStatus, error) { return nil, nil }

func (*runtime) Dial(context.Context, sdk.DialRequest) (sdk.Conn, error) {
	return nil, sdk.Errorf(sdk.CodeUnsupported, "dial")
}
