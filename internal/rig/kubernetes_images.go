package rig

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"
)

// pauseImage holds a pod's namespaces open, and reaps its orphans.
const pauseImage = "sbx.test/pause:latest"

// ensure imports an image unless the node has it.
func (c cluster) ensure(ctx context.Context, image, debianTar string) error {
	held, err := lock(ctx, string(c))
	if err != nil {
		return err
	}
	defer held.Close()
	// containerd gives this label to an image once the kubelet can find it.
	known := func(ctx context.Context) error {
		names, err := c.ctr(ctx, nil, "images", "list", "--quiet", "name=="+image+`,labels."io.cri-containerd.image"==managed`)
		if err == nil && len(names) == 0 {
			return fmt.Errorf("the node lacks %s", image)
		}
		return err
	}
	if known(ctx) == nil {
		return nil
	}
	archive, err := savedImage(image, debianTar)
	if err == nil {
		_, err = c.ctr(ctx, archive, "images", "import", "-")
	}
	if err != nil {
		return fmt.Errorf("importing %s: %w", image, err)
	}
	return await(ctx, known)
}

func (c cluster) ctr(ctx context.Context, input io.Reader, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "ctr", append([]string{"--address", c.file("containerd.sock"), "--namespace", "k8s.io"}, args...)...)
	var complaint bytes.Buffer
	cmd.Stdin, cmd.Stderr = input, &complaint
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("ctr: %w: %s", err, &complaint)
	}
	return output, nil
}

// savedImage returns an image in the format of docker save.
func savedImage(image, debianTar string) (io.Reader, error) {
	files, changes, err := openImage(image, debianTar)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	layer, err := io.ReadAll(files)
	if err != nil {
		return nil, err
	}
	settings, err := imageSettings(changes)
	if err != nil {
		return nil, err
	}
	var saved bytes.Buffer
	archive := tar.NewWriter(&saved)
	c := copier{archive: archive}
	return &saved, errors.Join(
		c.add("/layer.tar", layer),
		c.add("/config.json", fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "config": %s, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`,
			runtime.GOARCH, settings, sha256.Sum256(layer))),
		c.add("/manifest.json", fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, image)),
		archive.Close(),
	)
}

// imageSettings turns the Dockerfile lines of [openImage] into an image's configuration.
func imageSettings(changes []string) ([]byte, error) {
	var settings struct {
		Env             []string            `json:",omitempty"`
		Entrypoint, Cmd json.RawMessage     `json:",omitempty"`
		Volumes         map[string]struct{} `json:",omitempty"`
		WorkingDir      string              `json:",omitempty"`
	}
	settings.Volumes = map[string]struct{}{}
	for _, change := range changes {
		switch instruction, value, _ := strings.Cut(change, " "); instruction {
		case "ENV":
			settings.Env = append(settings.Env, value)
		case "ENTRYPOINT":
			settings.Entrypoint = json.RawMessage(value)
		case "CMD":
			settings.Cmd = json.RawMessage(value)
		case "VOLUME":
			settings.Volumes[value] = struct{}{}
		case "WORKDIR":
			settings.WorkingDir = value
		default:
			return nil, fmt.Errorf("the rig cannot give the node an image with %s", instruction)
		}
	}
	return json.Marshal(settings)
}
