package rig

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const (
	certificateFile = "certificate.pem"
	keyFile         = "key.pem"
	tokensFile      = "tokens.csv"
	rbacFile        = kubernetesModule + "/rbac.yaml"
	rbacAPI         = "/apis/rbac.authorization.k8s.io/v1"
)

const kubeconfigFormat = `apiVersion: v1
kind: Config
current-context: rig
clusters:
- name: rig
  cluster:
    server: ` + apiServerURL + `
    certificate-authority-data: %[1]s
users:
- name: %[2]s
  user:
    token: %[3]s
contexts:
- name: rig
  context:
    cluster: rig
    user: %[2]s
    namespace: %[4]s
`

func (c cluster) kubeconfig(user string) string { return c.file(user + ".kubeconfig") }

func (c cluster) writeKubeconfig(path, user, namespace string) error {
	certificate, err := os.ReadFile(c.file(certificateFile))
	if err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(nil, kubeconfigFormat, base64.StdEncoding.EncodeToString(certificate), user, tokenOf(user), namespace), 0o600)
}

func podsPath(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

func tokenOf(user string) string { return "rig-token-of-" + user }

// writeLogins makes one key, which every server and the signing of tokens share, and the two users.
func (c cluster) writeLogins() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "rig"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.ParseIP(nodeAddress)},
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	tokens := fmt.Appendf(nil, "%s,%s,1\n%s,%s,2,system:masters\n", tokenOf(clusterUser), clusterUser, tokenOf(clusterAdmin), clusterAdmin)
	return errors.Join(
		os.WriteFile(c.file(certificateFile), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o600),
		os.WriteFile(c.file(keyFile), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}), 0o600),
		os.WriteFile(c.file(tokensFile), tokens, 0o600),
		c.writeKubeconfig(c.kubeconfig(clusterUser), clusterUser, clusterNamespace),
		c.writeKubeconfig(c.kubeconfig(clusterAdmin), clusterAdmin, clusterNamespace),
	)
}

// call sends YAML to the API server and returns its JSON. The root module has no Kubernetes client.
func (c cluster) call(ctx context.Context, user, method, path, body string) ([]byte, error) {
	certificate, err := os.ReadFile(c.file(certificateFile))
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)
	request, err := http.NewRequestWithContext(ctx, method, apiServerURL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+tokenOf(user))
	request.Header.Set("Content-Type", "application/yaml")
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: trusted}}}
	return exchange(&client, request)
}

// has makes a check that the object at path is there and holds text.
func (c cluster) has(path, text string) func(context.Context) error {
	return func(ctx context.Context) error {
		reply, err := c.call(ctx, clusterAdmin, http.MethodGet, path, "")
		if err == nil && !bytes.Contains(reply, []byte(text)) {
			return fmt.Errorf("%s lacks %q: %s", path, text, reply)
		}
		return err
	}
}

// createNamespace returns once the tests' user can create a pod in the new namespace.
func (c cluster) createNamespace(ctx context.Context, namespace string) error {
	if _, err := c.call(ctx, clusterAdmin, http.MethodPost, "/api/v1/namespaces", "metadata: {name: "+namespace+"}"); err != nil {
		return err
	}
	rbac, err := readRBAC()
	if err != nil {
		return err
	}
	for _, document := range regexp.MustCompile(`(?m)^---.*$`).Split(rbac, -1) {
		if err := c.grant(ctx, namespace, document); err != nil {
			return fmt.Errorf("granting %s: %w", rbacFile, err)
		}
	}
	return await(ctx, func(ctx context.Context) error {
		_, err := c.call(ctx, clusterUser, http.MethodPost, podsPath(namespace)+"?dryRun=All",
			"{metadata: {name: probe}, spec: {containers: [{name: probe, image: probe}]}}")
		return err
	})
}

// grant binds a document's Role or ClusterRole to the tests' user. It ignores other documents.
func (c cluster) grant(ctx context.Context, namespace, document string) error {
	kind := regexp.MustCompile(`(?m)^kind: (Role|ClusterRole)\b`).FindStringSubmatch(document)
	if kind == nil {
		return nil
	}
	path := rbacAPI + "/namespaces/" + namespace + "/role"
	if kind[1] == "ClusterRole" {
		if namespace != clusterNamespace {
			return nil // It was created with the first namespace.
		}
		path = rbacAPI + "/clusterrole"
	}
	reply, err := c.call(ctx, clusterAdmin, http.MethodPost, path+"s", document)
	if err != nil {
		return err
	}
	var role struct{ Metadata struct{ Name string } }
	if err := json.Unmarshal(reply, &role); err != nil {
		return err
	}
	_, err = c.call(ctx, clusterAdmin, http.MethodPost, path+"bindings", fmt.Sprintf(
		"{metadata: {name: %[1]q}, roleRef: {kind: %[2]s, name: %[1]q}, subjects: [{kind: User, name: %[3]s}]}", role.Metadata.Name, kind[1], clusterUser))
	return err
}

// readRBAC reads the file that users are given, from the checkout around the working folder or the rig.
func readRBAC() (string, error) {
	here, _ := os.Getwd()
	self, _ := os.Executable()
	for _, dir := range []string{here, filepath.Dir(self)} {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if content, err := os.ReadFile(filepath.Join(dir, rbacFile)); err == nil {
				return string(content), nil
			}
		}
	}
	return "", fmt.Errorf("there is no %s: run the rig in the checkout", rbacFile)
}

// await waits until a check succeeds.
func await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(5 * pollInterval):
		}
	}
}
