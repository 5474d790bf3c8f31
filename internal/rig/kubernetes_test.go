package rig

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
)

func TestPodReachesTheRig(t *testing.T) {
	c := sharedCluster(t, RedisImage)
	listener, err := net.Listen("tcp", net.JoinHostPort(Kubernetes(t).HostAddress, "0"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the rig") }))
	}()

	namespace := OwnNamespace(t)
	pods := podsPath(namespace.Name)
	_, err = c.call(t.Context(), clusterUser, http.MethodPost, pods, fmt.Sprintf(`
metadata: {name: rig-test}
spec:
  restartPolicy: Never
  containers:
  - {name: client, image: %q, imagePullPolicy: Never, command: [wget, -qO-, "http://%s"]}
  - {name: server, image: %q, imagePullPolicy: Never}`, Busybox, listener.Addr(), RedisImage))
	if err != nil {
		t.Fatal(err)
	}
	for container, want := range map[string]string{"client": "from the rig", "server": "Ready to accept connections"} {
		if err := await(t.Context(), c.has(pods+"/rig-test/log?container="+container, want)); err != nil {
			t.Error(err)
		}
	}
}

func TestClusterUserHasOnlyItsRole(t *testing.T) {
	c := sharedCluster(t)
	if got, want := os.Getenv("KUBECONFIG"), Kubernetes(t).Kubeconfig; got != want {
		t.Errorf("KUBECONFIG is %q, want %q", got, want)
	}
	for _, path := range []string{podsPath("default"), rbacAPI + "/namespaces/" + clusterNamespace + "/roles"} {
		if _, err := c.call(t.Context(), clusterAdmin, http.MethodGet, path, ""); err != nil {
			t.Error(err)
		}
		if _, err := c.call(t.Context(), clusterUser, http.MethodGet, path, ""); err == nil || !strings.Contains(err.Error(), "403") {
			t.Errorf("%s: %v, want a refusal", path, err)
		}
	}
}

func TestUsersClusterIsOutOfReach(t *testing.T) {
	cmd := rigCommand(t, "sh", "-c", `echo "$KUBECONFIG,$KUBERNETES_SERVICE_HOST"; test ! -e "$KUBECONFIG"`)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+os.Args[0], "KUBERNETES_SERVICE_HOST=cluster.example.com")
	output, err := cmd.Output()
	if err != nil || !strings.HasSuffix(string(output), ".kubeconfig,\n") {
		t.Errorf("%q, %v, want a kubeconfig that is not there, and no in-cluster login", output, err)
	}
}
