package main

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

type serviceSettings struct {
	Image      string   `json:"image"`
	Pull       string   `json:"pull"`
	Data       string   `json:"data"`
	Entrypoint []string `json:"entrypoint"`
	User       string   `json:"user"`

	uid, gid int64 // of User
}

func serviceSchema() sdk.Schema {
	return sdk.Schema{
		{Name: "image", Type: sdk.TypeString, Confined: true, Description: "Runs the service as a container of this image. A preset's default is its official image."},
		pullAttribute(),
		{Name: "data", Type: sdk.TypeString, Confined: true, Description: "A folder of the container to keep when the service restarts."},
		{Name: "entrypoint", Type: sdk.TypeStringList, Confined: true, Description: "Replaces the image's ENTRYPOINT and CMD."},
		{Name: "user", Type: sdk.TypeString, Confined: true, Description: `Who runs it: a uid, optionally ":gid". The default is the pod's run_as, or else the image's USER.`},
	}
}

func specOf(req sdk.ServiceRequest) sdk.ServiceSpec {
	service := sdk.ServiceSpec{Name: req.Name, Image: req.Image.Name, Settings: req.Settings, RestartOnFailure: req.RestartOnFailure}
	for _, file := range req.Image.Files {
		service.Files = append(service.Files, file.Path)
	}
	for _, cache := range req.Image.Caches {
		service.Caches = append(service.Caches, cache.Path)
	}
	return service
}

// parseService refuses what a container that is added to this running pod cannot have.
func (s spec) parseService(service sdk.ServiceSpec) (settings serviceSettings, err error) {
	if err := service.Settings.Decode(&settings); err != nil {
		return settings, err
	}
	settings.Image = cmp.Or(settings.Image, service.Image)
	switch {
	case len(service.Files) > 0:
		return settings, sdk.Errorf(sdk.CodeUnsupported, "a running pod takes no new volume, so its container cannot have the file %s; put that in its image", service.Files[0])
	case len(service.Caches) > 0:
		return settings, sdk.Errorf(sdk.CodeUnsupported, "a pod keeps nothing once it is gone; remove the cache at %s", service.Caches[0])
	case settings.Image == "" && (settings.User != "" || len(settings.Entrypoint) > 0):
		return settings, sdk.Errorf(sdk.CodeInvalid, `it has settings of a container, but no image; set image in its config "kubernetes"`)
	case settings.Image != "" && service.RestartOnFailure:
		return settings, sdk.Errorf(sdk.CodeUnsupported, "Kubernetes never restarts a container that was added to a pod; remove restart, or run it as a command")
	case len(settings.Entrypoint) > 0 && settings.Entrypoint[0] == "":
		return settings, sdk.Errorf(sdk.CodeUnsupported, "Kubernetes cannot clear an image's ENTRYPOINT; start entrypoint with a program")
	}
	return settings, cmp.Or(checkDataFolder(settings.Data), settings.parseUser(s))
}

func checkDataFolder(folder string) error {
	if folder != "" && (!path.IsAbs(folder) || path.Clean(folder) == "/") {
		return sdk.Errorf(sdk.CodeInvalid, "a service cannot keep its data in %q; give the absolute path of a folder", folder)
	}
	return nil
}

func (s *serviceSettings) parseUser(pod spec) (err error) {
	if s.User == "" {
		return nil
	}
	user, group, hasGroup := strings.Cut(s.User, ":")
	s.uid, err = strconv.ParseInt(user, 10, 32)
	if s.gid = s.uid; hasGroup && err == nil {
		s.gid, err = strconv.ParseInt(group, 10, 32)
	}
	switch {
	case err != nil || s.uid < 0 || s.gid < 0:
		return sdk.Errorf(sdk.CodeInvalid, `a pod takes a user only by number, and %q is none; give one such as "1000" or "1000:100"`, s.User)
	case s.uid == 0 && pod.RunAs != "":
		return sdk.Errorf(sdk.CodeInvalid, "user cannot be root in a pod that has run_as; remove one")
	}
	return nil
}

// reviewServices returns warnings for the plan.
func (s spec) reviewServices(services []sdk.ServiceSpec) (warnings []string, _ error) {
	for _, service := range services {
		settings, err := s.parseService(service)
		if err != nil {
			return nil, fmt.Errorf("in service %q, %w", service.Name, err)
		}
		if service.HasSecrets && settings.Image != "" {
			warnings = append(warnings, fmt.Sprintf("service %q gets its secrets through a Secret, which the cluster holds until its container has started; the node's runtime can show them", service.Name))
		}
	}
	return warnings, nil
}
