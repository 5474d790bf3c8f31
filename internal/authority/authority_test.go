package authority

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"maps"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func newRoot(t *testing.T, name string) (der []byte, text string) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return der, encode(der)
}

const key = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"

func TestParseTakesFilesAsTheyAreSaved(t *testing.T) {
	der, one := newRoot(t, "One")
	_, two := newRoot(t, "Two")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(one)
	for name, c := range map[string]struct{ content, want string }{
		"DER":             {string(der), one},
		"a BOM and CRLF":  {"\ufeff" + strings.ReplaceAll(one, "\n", "\r\n"), one},
		"UTF-16":          {wide, one},
		"indented":        {strings.ReplaceAll(one, "\n", "\n  "), one},
		"with a key":      {key + "subject=M\xfcller\n" + one + key, one},
		"joined together": {strings.TrimSpace(one) + "\ufeff" + two, one + two},
	} {
		if file, err := Parse("ca", []byte(c.content)); err != nil || file.PEM != c.want {
			t.Errorf("%s: got %q and %v", name, file.PEM, err)
		}
	}
	for content, want := range map[string]string{
		"":                       "no certificate",
		string(der[:len(der)-1]): "no certificate",
		key:                      "private key",
		one + two[:100]:          "number 2 is cut short",
		one[:100] + two:          "number 1 is cut short",
		begin + "c2VjcmV0" + end: "number 1 is not valid",
		strings.ReplaceAll(one, " CERT", " TRUSTED CERT"): "trust settings",
	} {
		if _, err := Parse("ca", []byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

// image is a sandbox of a few files, whose shell prints the given variables.
type image struct {
	variables []string
	files     map[string]string
}

func (i image) Exec(_ context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	_, err := io.WriteString(req.Stdout, strings.Join(i.variables, "\x00"))
	return sdk.ExecResult{}, err
}

func (i image) ReadFile(_ context.Context, req sdk.ReadRequest) error {
	content, found := i.files[req.Path]
	if !found {
		return sdk.Errorf(sdk.CodeNotFound, "no such file")
	}
	_, err := io.WriteString(req.To, content)
	return err
}

func (i image) WriteFile(_ context.Context, req sdk.WriteRequest) error {
	content, err := io.ReadAll(req.Content)
	i.files[req.Path] = string(content)
	return err
}

func TestInstallKeepsWhatTheImageTrusts(t *testing.T) {
	_, public := newRoot(t, "Public")
	_, own := newRoot(t, "Own")
	_, added := newRoot(t, "Added")
	box := image{
		variables: append([]string{"/scratch", "-Xmx1g", "/own.pem", "/missing"}, make([]string, len(bundleVariables))...),
		files:     map[string]string{"/etc/pki/tls/certs/ca-bundle.crt": public + begin + "damaged" + end, "/own.pem": key + own + public},
	}
	installed, err := Install(t.Context(), box, added)
	if want := (model.Authorities{Folder: "/scratch/.sbx-ca", JavaOptions: "-Xmx1g"}); err != nil || installed != want {
		t.Fatalf("got %+v and %v", installed, err)
	}
	if got := box.files[installed.Folder+"/"+bundleFile]; got != public+own+added {
		t.Errorf("the bundle is %q", got)
	}
	if store, err := pkcs12.DecodeTrustStore([]byte(box.files[installed.Folder+"/"+javaFile]), ""); err != nil || len(store) != 3 {
		t.Errorf("Java's store has %d certificates: %v", len(store), err)
	}

	box.variables = nil // it has no shell
	if installed, err := Install(t.Context(), box, added); err != nil || installed.Folder != "/tmp/.sbx-ca" {
		t.Errorf("got %+v and %v", installed, err)
	}
}

func TestApplyLeavesACommandItsOwn(t *testing.T) {
	const store = `-Djavax.net.ssl.trustStore='/it'"'"'s/truststore.p12'`
	for _, c := range []struct {
		req  sdk.ExecRequest
		want map[string]string
	}{
		{sdk.ExecRequest{Env: map[string]string{}}, map[string]string{"PIP_CERT": "/it's/bundle.pem", javaVariable: store + " -Dimage"}},
		{sdk.ExecRequest{Env: map[string]string{"PIP_CERT": "mine", javaVariable: "-Dmine"}}, map[string]string{"PIP_CERT": "mine", javaVariable: store + " -Dmine"}},
		{sdk.ExecRequest{Env: map[string]string{}, Secrets: []string{"PIP_CERT", javaVariable}}, map[string]string{}},
	} {
		Apply(model.Authorities{Folder: "/it's", JavaOptions: "-Dimage"}, &c.req)
		maps.DeleteFunc(c.req.Env, func(name, _ string) bool { return name != "PIP_CERT" && name != javaVariable })
		if !maps.Equal(c.req.Env, c.want) {
			t.Errorf("got %q, want %q", c.req.Env, c.want)
		}
	}
}
