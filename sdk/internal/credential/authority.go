package credential

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	leafLife      = 30 * 24 * time.Hour

	// clockSkew is for a sandbox on another machine.
	clockSkew = 24 * time.Hour
)

// Authority signs the certificates that one sandbox sees for its bound hosts. Nothing else trusts it.
type Authority struct{ pair tls.Certificate }

// NewAuthority returns a certificate and its key, in PEM, for [ParseAuthority].
func NewAuthority(sandbox string) ([]byte, error) {
	pair, err := issue(&x509.Certificate{
		Subject: pkix.Name{Organization: []string{"sbx gateway"}, CommonName: sandbox}, NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}, nil)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	return slices.Concat([]byte(Authority{pair}.Certificate()), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), err
}

// ParseAuthority reads what [NewAuthority] made.
func ParseAuthority(text []byte) (Authority, error) {
	pair, err := tls.X509KeyPair(text, text)
	return Authority{pair}, err
}

// Certificate is what the sandbox is to trust, in PEM.
func (a Authority) Certificate() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.pair.Certificate[0]}))
}

// Issue makes a server's certificate for a name or an address.
func (a Authority) Issue(host string) (tls.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"sbx gateway"}}, NotAfter: time.Now().Add(leafLife),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
	} else {
		template.DNSNames = []string{host}
	}
	return issue(template, &a.pair)
}

// issue makes a key, and a certificate that signs itself if there is no signer.
func issue(template *x509.Certificate, signer *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("making a key: %w", err)
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-clockSkew)
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("making a certificate: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}
