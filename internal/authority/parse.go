// Package authority reads the files of network.ca_files, and has a sandbox's programs trust them.
package authority

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/textfile"
)

const (
	begin = "-----BEGIN CERTIFICATE-----"
	end   = "-----END CERTIFICATE-----"
)

// Parse keeps a file's certificates and nothing else of it, so never a private key.
func Parse(path string, content []byte) (model.CAFile, error) {
	certificates, err := x509.ParseCertificates(content)
	if err != nil || len(certificates) == 0 {
		if certificates, err = parsePEM(content); err != nil {
			return model.CAFile{}, err
		}
	}
	var text strings.Builder
	for _, certificate := range certificates {
		text.WriteString(encode(certificate.Raw))
	}
	subject := fmt.Sprint(len(certificates), " certificates")
	if len(certificates) == 1 {
		subject = fmt.Sprintf("%.80s", certificates[0].Subject)
	}
	return model.CAFile{
		Summary: fmt.Sprintf("%s (%s, sha256:%.6x)", filepath.Base(path), subject, sha256.Sum256([]byte(text.String()))),
		PEM:     text.String(),
	}, nil
}

func parsePEM(content []byte) (certificates []*x509.Certificate, _ error) {
	text := string(textfile.Clean(content))
	if strings.Contains(text, "-----BEGIN TRUSTED CERTIFICATE-----") {
		return nil, errors.New("it has OpenSSL's trust settings, which other programs ignore; convert it with `openssl x509`")
	}
	for i, block := range blocks(text) {
		if block == nil {
			return nil, fmt.Errorf("its certificate number %d is cut short or damaged", i+1)
		}
		certificate, err := x509.ParseCertificate(block)
		if err != nil {
			return nil, fmt.Errorf("its certificate number %d is not valid: %w", i+1, err)
		}
		certificates = append(certificates, certificate)
	}
	switch {
	case len(certificates) > 0:
		return certificates, nil
	case strings.Contains(text, "PRIVATE KEY-----"):
		return nil, errors.New("it holds a private key and no certificate; name the authority's certificate instead")
	default:
		return nil, errors.New("it holds no certificate in PEM or DER; `openssl pkcs7 -print_certs` converts a .p7b file, and `openssl pkcs12 -nokeys` a .pfx")
	}
}

// blocks returns each certificate of a text, or nil for one that is damaged. encoding/pem
// would skip those in silence, and any that is indented or follows another on its line.
func blocks(text string) (found [][]byte) {
	for _, block := range strings.Split(text, begin)[1:] {
		body, _, ended := strings.Cut(block, end)
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(body), ""))
		if err != nil || !ended {
			der = nil
		}
		found = append(found, der)
	}
	return found
}

func encode(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
