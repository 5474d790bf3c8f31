package rig

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
)

// A Namespace is a part of the shared cluster that belongs to one test.
type Namespace struct {
	Name string
	// Kubeconfig is like that of [Cluster], for this namespace.
	Kubeconfig string

	t       testing.TB
	cluster cluster
}

// OwnNamespace makes a namespace that ends with the test. It takes images as [Kubernetes] does.
func OwnNamespace(t testing.TB, images ...string) *Namespace {
	t.Helper()
	c, name := sharedCluster(t, images...), "test-"+strings.ToLower(rand.Text())
	n := &Namespace{name, c.kubeconfig(name), t, c}
	if err := errors.Join(c.writeKubeconfig(n.Kubeconfig, clusterUser, name), c.createNamespace(t.Context(), name)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.call(http.MethodDelete, "/api/v1/namespaces/"+name) })
	return n
}

// Pods lists the names of its pods, with those that are being deleted.
func (n *Namespace) Pods() []string {
	n.t.Helper()
	var list struct {
		Items []struct{ Metadata struct{ Name string } }
	}
	if err := json.Unmarshal(n.call(http.MethodGet, podsPath(n.Name)), &list); err != nil {
		n.t.Fatal(err)
	}
	var names []string
	for _, pod := range list.Items {
		names = append(names, pod.Metadata.Name)
	}
	return names
}

// DeletePods deletes its pods as an administrator would, and does not wait for them to go.
func (n *Namespace) DeletePods() {
	n.t.Helper()
	n.call(http.MethodDelete, podsPath(n.Name))
}

func (n *Namespace) call(method, path string) []byte {
	n.t.Helper()
	// Not the test's context, which has ended by the time of a cleanup.
	reply, err := n.cluster.call(context.Background(), clusterAdmin, method, path, "")
	if err != nil {
		n.t.Fatal(err)
	}
	return reply
}
