package docker

import (
	"context"
	"os"
	"regexp"

	"github.com/containerd/errdefs"
)

const (
	composeAuto         = "auto"
	labelComposeProject = "com.docker.compose.project"
	labelComposeHash    = "com.docker.compose.config-hash"
)

// composeLabels make a container an orphan of a Compose project: a service
// that its file does not have.
func composeLabels(project, service, hash string) map[string]string {
	return map[string]string{
		labelComposeProject:          project,
		"com.docker.compose.service": service,
		"com.docker.compose.oneoff":  "False",
		labelComposeHash:             hash,
	}
}

// projectOf is empty for a container that only inherits the project's label,
// which Compose also puts on the images that it builds.
func projectOf(labels map[string]string) string {
	if labels[labelComposeHash] == "" {
		return ""
	}
	return labels[labelComposeProject]
}

// composeProject resolves the setting to a project's name, or "".
func (e *engine) composeProject(ctx context.Context, setting string) (string, error) {
	if setting != composeAuto {
		return setting, nil
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // without it, sbx is not in a container
	id := ownContainer(string(mounts))
	if id == "" {
		return "", nil
	}
	own, err := e.ContainerInspect(ctx, id)
	if errdefs.IsNotFound(err) {
		return "", nil // it is another engine's
	}
	if err != nil {
		return "", e.Wrap(err, "inspecting the container that sbx runs in")
	}
	return projectOf(own.Config.Labels), nil
}

// ownContainer finds a container's id in the source of its /etc/hostname.
func ownContainer(mountinfo string) string {
	if match := regexp.MustCompile(`/([0-9a-f]{64})/(?:userdata/)?hostname /etc/hostname `).FindStringSubmatch(mountinfo); match != nil {
		return match[1]
	}
	return ""
}
