package main

import (
	"os"
	"os/exec"
	"runtime"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// A need says why a row cannot run here, or returns "".
type need func() string

func firstUnmet(needs []need) string {
	for _, unmet := range needs {
		if reason := unmet(); reason != "" {
			return reason
		}
	}
	return ""
}

func installed(program string) need {
	return func() string {
		if _, err := exec.LookPath(program); err != nil {
			return program + " is not installed"
		}
		return ""
	}
}

func onLinux() string {
	if runtime.GOOS != "linux" {
		return "it needs Linux"
	}
	return ""
}

func asRoot() string {
	if os.Geteuid() != 0 {
		return "only root can read a guest's memory use"
	}
	return ""
}

func dockerEngine() string {
	if exec.Command("docker", "image", "inspect", rig.Busybox).Run() != nil {
		return "the rig has no Docker engine, which needs root"
	}
	return ""
}

// A backend is where a row's sandboxes run.
type backend struct {
	name, config string
	needs        []need
}

var (
	localproc = backend{name: "localproc", needs: []need{onLinux}}
	idle      = backend{name: "idle", config: `backend = "idle"`}
	docker    = backend{
		name: "docker", needs: []need{installed("docker"), dockerEngine},
		config: "backend = \"docker\"\n" + `config "docker" { image = "` + rig.Busybox + `" }`,
	}
)

func (b backend) sandbox(name, body string) string {
	return "sandbox \"" + name + "\" {\n" + b.config + "\n" + body + "\n}\n"
}

func (b backend) and(more ...need) []need { return append(more, b.needs...) }
