package account

import "github.com/sbx-provisioner/sbx/sdk"

func assumeFileRights(Account) error {
	return sdk.Errorf(sdk.CodeUnsupported, "the guest cannot act as another user on macOS")
}
