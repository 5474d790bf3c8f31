package model_test

import (
	"testing"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func TestRevision(t *testing.T) {
	revision := func(spec model.Spec, line string) string {
		return spec.Revision(model.Service{Command: model.Command{Line: line}})
	}
	if revision(model.Spec{Env: map[string]string{}, Path: []string{}}, "serve") != revision(model.Spec{}, "serve") {
		t.Error("an empty map or list differs from none")
	}
	if revision(model.Spec{}, "serve --data {}") == revision(model.Spec{}, "serve --data []") {
		t.Error("two commands have one revision")
	}
}
