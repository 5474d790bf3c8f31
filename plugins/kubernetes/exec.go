package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/sbx-provisioner/sbx/sdk"
)

// exec runs a program in a container. It is [sdk.CodeDied] if the program
// fails or the container has ended.
func (c *cluster) exec(ctx context.Context, x sandboxPod, container string, command []string, stdin io.Reader, stdout io.Writer) error {
	options := &corev1.PodExecOptions{Container: container, Command: command, Stdin: stdin != nil, Stdout: true, Stderr: true}
	address := c.core.Post().Namespace(c.namespace).Resource("pods").Name(x.Name).SubResource("exec").VersionedParams(options, c.parameters).URL()
	modern, modernErr := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, address.String())
	older, olderErr := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, address)
	executor, err := remotecommand.NewFallbackExecutor(modern, older, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err = errors.Join(modernErr, olderErr, err); err != nil {
		return sdk.Errorf(sdk.CodeInvalid, "preparing the login to %s: %w", c.config.Host, err)
	}
	var stderr sdk.Excerpt
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &stderr})
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	_, exited := errors.AsType[exec.CodeExitError](err)
	// The kubelet's refusals arrive as text, with the status of an outage.
	for _, words := range []string{"container not found", "pod does not exist", "completed pod", "is not running", "CONTAINER_EXITED", "failed to exec in container"} {
		exited = exited || strings.Contains(err.Error(), words)
	}
	if exited || isMissing(err) {
		return sdk.Errorf(sdk.CodeDied, "in container %s of pod %s: %s", container, x.Name, printable(cmp.Or(stderr.String(), err.Error())))
	}
	if strings.Contains(err.Error(), "is forbidden") && sdk.CodeOf(c.wrap(err, "create", "pods/exec")) != sdk.CodeDenied {
		return sdk.Errorf(sdk.CodeDenied, "the cluster refused to create pods/exec in namespace %s: %w", c.namespace, err)
	}
	return c.wrap(err, "create", "pods/exec")
}

// runSubcommand runs a subcommand of the guest's executable, and returns what it printed.
func (c *cluster) runSubcommand(ctx context.Context, x sandboxPod, container string, args []string) (string, error) {
	var output sdk.Excerpt
	err := c.exec(ctx, x, container, guestCommand(args), nil, &output)
	return output.String(), err
}
