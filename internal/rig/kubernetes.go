package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// Every rig has its own network, so the ports are free and the tokens protect nothing real.
const (
	kubernetesName     = "kubernetes"
	kubernetesPrograms = "/opt/sbx-kubernetes/bin" // where .ci/install puts them
	kubernetesModule   = "plugins/kubernetes"
	clusterNamespace   = "sbx-test"
	clusterUser        = "tester"
	clusterAdmin       = "admin"
	apiServerPort      = "16443"
	apiServerURL       = "https://127.0.0.1:" + apiServerPort
	etcdURL            = "http://127.0.0.1:12379"
)

// A Cluster is the rig's Kubernetes, which has one node.
type Cluster struct {
	// Kubeconfig is the file that $KUBECONFIG names. Its user has the rights of
	// plugins/kubernetes/rbac.yaml, and its context has Namespace.
	Kubeconfig string
	// AdminKubeconfig is the file of a user who may do anything.
	AdminKubeconfig string
	Namespace       string
	// HostAddress is an IP address of the rig that a pod can reach.
	HostAddress string
}

// Kubernetes returns the cluster that all tests share. Its node holds [Busybox], [Empty]
// and the images named, which a pod finds only if its pull policy is not Always.
func Kubernetes(t testing.TB, images ...string) Cluster {
	t.Helper()
	c := sharedCluster(t, images...)
	return Cluster{c.kubeconfig(clusterUser), c.kubeconfig(clusterAdmin), clusterNamespace, nodeAddress}
}

func sharedCluster(t testing.TB, images ...string) cluster {
	t.Helper()
	c := cluster(require(t, kubernetesName).folder(kubernetesName))
	provide(t, c, images)
	return c
}

// A cluster is the folder that has a cluster's files.
type cluster string

func (c cluster) file(name string) string { return filepath.Join(string(c), name) }

func startKubernetes(ctx context.Context, dir string) (stop func(), err error) {
	c := cluster(dir)
	var running []*process
	// Pods end with the rig's namespaces.
	stop = func() {
		for _, p := range slices.Backward(running) {
			p.kill()
		}
	}
	if err := errors.Join(findKubernetes(), c.writeLogins()); err != nil {
		return nil, err
	}
	for _, start := range []func(context.Context) (*process, error){
		c.startEtcd, c.startRuntime, c.startAPIServer, c.startControllers, c.startScheduler, c.startKubelet,
	} {
		p, err := start(ctx)
		if err != nil {
			stop()
			return nil, err
		}
		running = append(running, p)
	}
	return stop, c.createNamespace(ctx, clusterNamespace)
}

// findKubernetes says what is not installed, before anything is started.
func findKubernetes() error {
	for _, name := range []string{
		"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "etcd", "containerd", "ctr", "ip", "iptables", "nsenter",
	} {
		if _, err := exec.LookPath(kubernetesProgram(name)); err != nil {
			return fmt.Errorf("%s is not installed", name)
		}
	}
	if _, err := os.Stat(filepath.Join(cniPrograms, "bridge")); err != nil {
		return errors.New("containernetworking-plugins is not installed")
	}
	return nil
}

func kubernetesProgram(name string) string {
	if path, err := exec.LookPath(filepath.Join(kubernetesPrograms, name)); err == nil {
		return path
	}
	return name
}

func (c cluster) start(ctx context.Context, ready func(context.Context) error, program string, args ...string) (*process, error) {
	cmd := exec.Command(kubernetesProgram(program), args...)
	cmd.Env = clusterEnvironment
	return startProcess(ctx, string(c), cmd, ready)
}

// A proxy would be asked for the node's address. Collecting less often saves the processors for the tests.
var clusterEnvironment = []string{"NO_PROXY=*", "no_proxy=*", "GOGC=300"}

// started is the readiness check of a server that is checked properly later.
func started(context.Context) error { return nil }

func (c cluster) startEtcd(ctx context.Context) (*process, error) {
	const peers = "http://127.0.0.1:12380"
	return c.start(ctx, started, "etcd",
		"--data-dir="+c.file("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers,
	)
}

func (c cluster) startAPIServer(ctx context.Context) (*process, error) {
	certificate, key := c.file(certificateFile), c.file(keyFile)
	return c.start(ctx, c.has("/readyz", "ok"), "kube-apiserver",
		"--etcd-servers="+etcdURL,
		"--secure-port="+apiServerPort, "--advertise-address="+nodeAddress, "--service-cluster-ip-range=10.245.0.0/24",
		"--tls-cert-file="+certificate, "--tls-private-key-file="+key,
		"--token-auth-file="+c.file(tokensFile), "--authorization-mode=RBAC",
		"--service-account-issuer="+apiServerURL, "--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--kubelet-client-certificate="+certificate, "--kubelet-client-key="+key, "--kubelet-preferred-address-types=InternalIP",
		// See startControllers: nothing would lift the taint of a new node.
		"--disable-admission-plugins=TaintNodesByCondition",
		"--enable-priority-and-fairness=false", "--endpoint-reconciler-type=none",
	)
}

// This omits the workload and storage controllers, which sbx does not use, and the one that would
// mark the node unready when the machine is busy.
func (c cluster) startControllers(ctx context.Context) (*process, error) {
	return c.start(ctx, started, "kube-controller-manager",
		"--kubeconfig="+c.kubeconfig(clusterAdmin), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400",
		"--root-ca-file="+c.file(certificateFile), "--service-account-private-key-file="+c.file(keyFile),
		"--controllers=garbagecollector,namespace,podgc,resourcequota,root-ca-cert-publisher,serviceaccount,serviceaccount-token",
	)
}

func (c cluster) startScheduler(ctx context.Context) (*process, error) {
	return c.start(ctx, started, "kube-scheduler", "--kubeconfig="+c.kubeconfig(clusterAdmin), "--leader-elect=false", "--secure-port=0")
}
