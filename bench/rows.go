package main

import (
	"encoding/json"
	"os/exec"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

func rows(ping string) []row {
	return []row{{
		work: "exec true, localproc", peer: "start a plugin and ping it", target: 2,
		config: `sandbox "box" {}`,
		commands: func(p *project) (ours, theirs []string, err error) {
			return []string{p.sbx, "exec", "box", "--", "true"}, []string{ping}, nil
		},
	}, {
		work: "exec true, Docker", peer: "docker exec", target: 0.5,
		config: `sandbox "box" {
			backend = "docker"
			config "docker" { image = "` + rig.Busybox + `" }
		}`,
		missing: func() string {
			if _, err := exec.LookPath("docker"); err != nil {
				return "docker is not installed"
			}
			if exec.Command("docker", "image", "inspect", rig.Busybox).Run() != nil {
				return "the rig has no Docker engine, which takes root"
			}
			return ""
		},
		commands: func(p *project) (ours, theirs []string, err error) {
			container, err := p.backendID("box")
			return []string{p.sbx, "exec", "box", "--", "true"}, []string{"docker", "exec", container, "true"}, err
		},
	}}
}

func (p *project) backendID(name string) (string, error) {
	var shown struct {
		Sandboxes [1]struct {
			BackendID string `json:"backend_id"`
		}
	}
	output, err := p.output("show", name, "--json")
	if err == nil {
		err = json.Unmarshal(output, &shown)
	}
	return shown.Sandboxes[0].BackendID, err
}
