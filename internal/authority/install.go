package authority

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

const (
	// folderName is in the temp folder, which every level lets a sandbox write to.
	folderName = ".sbx-ca"

	bundleFile = "bundle.pem"
	javaFile   = "truststore.p12"

	maxBundle    = 4 << 20
	maxVariables = 64 << 10
	probeTimeout = time.Minute
)

// bundleVariables each name a file of authorities. All but Node's replace a program's own.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
	"NPM_CONFIG_CAFILE", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NIX_SSL_CERT_FILE",
}

// systemBundles are where Debian and Alpine, Red Hat, SUSE and macOS keep the public authorities.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// Runtime is the part of a connection to a sandbox that Install uses.
type Runtime interface {
	Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error)
	ReadFile(ctx context.Context, req sdk.ReadRequest) error
	WriteFile(ctx context.Context, req sdk.WriteRequest) error
}

// Install writes a sandbox's own authorities and more, in PEM, to files in it.
func Install(ctx context.Context, runtime Runtime, more string) (model.Authorities, error) {
	own, err := ownVariables(ctx, runtime)
	if err != nil {
		return model.Authorities{}, fmt.Errorf("reading its variables: %w", err)
	}
	trusted, err := ownAuthorities(ctx, runtime, own)
	if err != nil {
		return model.Authorities{}, err
	}
	bundle, store, err := merge(trusted + more)
	if err != nil {
		return model.Authorities{}, err
	}
	installed := model.Authorities{Folder: path.Join(cmp.Or(own["TMPDIR"], "/tmp"), folderName), JavaOptions: own[javaVariable]}
	for name, content := range map[string][]byte{bundleFile: bundle, javaFile: store} {
		if err := runtime.WriteFile(ctx, sdk.WriteRequest{Path: path.Join(installed.Folder, name), Mode: 0o644, Content: bytes.NewReader(content)}); err != nil {
			return model.Authorities{}, err
		}
	}
	return installed, nil
}

// ownVariables reads what the sandbox's image or backend sets. With no shell, it finds nothing.
func ownVariables(ctx context.Context, runtime Runtime) (map[string]string, error) {
	names := append([]string{"TMPDIR", javaVariable}, bundleVariables...)
	var output strings.Builder
	script := `printf '%s\0' "$` + strings.Join(names, `" "$`) + `"`
	if _, err := runtime.Exec(ctx, sdk.ExecRequest{Argv: []string{"/bin/sh", "-c", script}, Dir: "/", Stdout: &bounded.Writer{To: &output, Left: maxVariables}, Timeout: probeTimeout}); err != nil {
		return nil, err
	}
	own := map[string]string{}
	if values := strings.Split(output.String(), "\x00"); len(values) > len(names) {
		for i, name := range names {
			own[name] = values[i]
		}
	}
	return own, nil
}

// ownAuthorities returns all that the sandbox's programs trust so far. Slim images have no
// public authorities, though some of their programs do, and get this machine's.
func ownAuthorities(ctx context.Context, runtime Runtime, own map[string]string) (string, error) {
	read := func(name string) (string, error) {
		var content strings.Builder
		err := runtime.ReadFile(ctx, sdk.ReadRequest{Path: name, To: &bounded.Writer{To: &content, Left: maxBundle}})
		if slices.Contains([]sdk.Code{sdk.CodeNotFound, sdk.CodeDenied, sdk.CodeInvalid}, sdk.CodeOf(err)) {
			return "", nil // nor can its programs read it
		}
		if err != nil {
			return "", fmt.Errorf("reading %s: %w", name, err)
		}
		return content.String(), nil
	}
	readHere := func(name string) (string, error) {
		content, _ := os.ReadFile(name) // the next may be there
		return string(content), nil
	}
	trusted, err := firstBundle(read)
	if err == nil && trusted == "" {
		trusted, err = firstBundle(readHere)
	}
	if err != nil {
		return "", err
	}
	seen := map[string]bool{}
	for _, variable := range bundleVariables {
		if name := own[variable]; path.IsAbs(name) && !seen[name] {
			text, err := read(name)
			if err != nil {
				return "", err
			}
			trusted, seen[name] = trusted+text, true
		}
	}
	return trusted, nil
}

func firstBundle(read func(name string) (string, error)) (string, error) {
	for _, name := range systemBundles {
		if text, err := read(name); err != nil || strings.Contains(text, begin) {
			return text, err
		}
	}
	return "", nil
}

// merge returns each certificate of a text once, as PEM and as a Java trust store.
func merge(text string) (bundle, store []byte, err error) {
	var entries []pkcs12.TrustStoreEntry
	seen := map[string]bool{}
	for _, der := range blocks(text) {
		// One damaged certificate would make OpenSSL and Java reject the whole file.
		certificate, err := x509.ParseCertificate(der)
		if err != nil || seen[string(der)] {
			continue
		}
		seen[string(der)] = true
		bundle = append(bundle, encode(der)...)
		entries = append(entries, pkcs12.TrustStoreEntry{Cert: certificate, FriendlyName: fmt.Sprint("ca-", len(entries))})
	}
	if store, err = pkcs12.Passwordless.EncodeTrustStoreEntries(entries, ""); err != nil {
		return nil, nil, fmt.Errorf("making a trust store for Java: %w", err)
	}
	return bundle, store, nil
}
