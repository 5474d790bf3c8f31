package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// workspaceFiles is the size of the workspace that is planned and copied.
const workspaceFiles = 20_000

// A backend is where a row's sandbox runs.
type backend struct {
	name, config string
	missing      func() string
}

func rows(ping string) []row {
	localproc := backend{name: "localproc"}
	docker := backend{name: "Docker", missing: missingDocker, config: `backend = "docker"
		config "docker" { image = "` + rig.Busybox + `" }`}
	return []row{
		execRow(localproc, "start a plugin and ping it", 2, func(*project) ([]string, error) { return []string{ping}, nil }),
		execRow(docker, "docker exec", 0.5, func(p *project) ([]string, error) {
			container, err := p.backendID("box")
			return []string{"docker", "exec", container, "true"}, err
		}),
		planRow(localproc),
		copyRow(localproc, 2),
		copyRow(docker, 0),
		setupRow(localproc),
		setupRow(docker),
	}
}

func (b backend) sandbox(body string) string {
	return "sandbox \"box\" {\n" + b.config + "\n" + body + "\n}\n"
}

func missingDocker() string {
	if _, err := exec.LookPath("docker"); err != nil {
		return "docker is not installed"
	}
	if exec.Command("docker", "image", "inspect", rig.Busybox).Run() != nil {
		return "the rig has no Docker engine, which takes root"
	}
	return ""
}

func execRow(b backend, peer string, target float64, peerCommand func(*project) ([]string, error)) row {
	return row{
		work: "exec true, " + b.name, peer: peer, target: target, warmups: 5, runs: 200,
		config: b.sandbox(""), missing: b.missing,
		prepare: func(p *project) (round, error) {
			if err := p.apply(); err != nil {
				return nil, err
			}
			theirs, err := peerCommand(p)
			return always([]string{p.sbx, "exec", "box", "--", "true"}, theirs), err
		},
	}
}

func planRow(b backend) row {
	return row{
		work: "plan with no change, " + b.name, peer: "git status", target: 3, warmups: 5, runs: 50,
		config: b.sandbox(`workspace { source = "repo/tree" }`), missing: b.missing,
		prepare: func(p *project) (round, error) {
			folders, err := p.repository(workspaceFiles)
			if err == nil {
				err = litter(folders)
			}
			if err == nil {
				err = p.apply()
			}
			// A plan that has changes exits with 2, and fails the row.
			return always([]string{p.sbx, "plan", "--detailed-exitcode"}, []string{"git", "-C", "repo", "status"}), err
		},
	}
}

// copyRow has both copy the very same files: the tree holds neither .git nor
// anything ignored. Every copy stays to the end, since some file systems are
// slow to make files just after many were removed.
func copyRow(b backend, target float64) row {
	return row{
		work: "first copy, " + b.name, peer: "cp -a", target: target, warmups: 1, runs: 7, flush: true,
		config: b.sandbox(`workspace { source = "repo/tree" }`), missing: b.missing,
		prepare: func(p *project) (round, error) {
			_, err := p.repository(workspaceFiles)
			return func(number int) (ours, theirs []string) {
				name := fmt.Sprint("copy", number)
				return p.applying(name), []string{"cp", "-a", filepath.Join("repo", "tree"), name}
			}, err
		},
	}
}

// setupRow compares a run that finds its setup cached with the run that cached
// it. Each round has its own env, and so its own key.
func setupRow(b backend) row {
	const reached = "set up"
	return row{
		work: "run after a cached 20 s setup, " + b.name, peer: "the first run", target: 0.05, runs: 3, until: reached, missing: b.missing,
		config: `variable "round" {}` + "\n" + b.sandbox(`env = { ROUND = var.round }
			workspace { source = "repo/tree" }
			setup "slow" { run = "sleep 20 && mkdir deps && cp -R pkg* deps && echo `+reached+` > deps/done" }
			lifecycle { snapshot = "after_setup" }`),
		prepare: func(p *project) (round, error) {
			_, err := p.repository(1000)
			return func(number int) (ours, theirs []string) {
				run := []string{p.sbx, "run", "box", "--var", fmt.Sprint("round=", number), "--", "cat", "deps/done"}
				return run, run
			}, err
		},
	}
}

func (p *project) backendID(name string) (string, error) {
	var shown struct {
		Sandboxes [1]struct {
			BackendID string `json:"backend_id"`
		}
	}
	output, err := p.output(p.sbx, "show", name, "--json")
	if err == nil {
		err = json.Unmarshal(output, &shown)
	}
	return shown.Sandboxes[0].BackendID, err
}
