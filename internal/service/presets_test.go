package service_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestSecretPasswordIsInNoArgument(t *testing.T) {
	const password = "open-sesame"
	for _, preset := range []model.Preset{model.Postgres, model.MySQL, model.Redis, model.Mongo} {
		s := model.Service{Name: "db", Preset: preset, User: "worker", Password: password, Secrets: map[string]string{model.PasswordSecret: "digest"}}
		req := service.Request(s, model.Record{}, sdk.ExecRequest{})
		if req.Secrets["PASSWORD"] != password {
			t.Errorf("%s has the secrets %v, and should have the password there", preset, req.Secrets)
		}
		if args := strings.Join(slices.Concat(req.Process.Argv, req.Image.Args, req.Image.SecretArgs), " "); strings.Contains(args, password) {
			t.Errorf("%s has its password among the arguments %s", preset, args)
		}
	}
}
