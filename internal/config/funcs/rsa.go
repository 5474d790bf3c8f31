package funcs

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"math/big"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"golang.org/x/crypto/cryptobyte"
)

func rsaDecrypt(args []cty.Value) (cty.Value, error) {
	ciphertext, err := base64.StdEncoding.DecodeString(args[0].AsString())
	if err != nil {
		return cty.NilVal, function.NewArgError(0, err)
	}
	key := parseRSAKey([]byte(args[1].AsString()))
	if key == nil {
		return cty.NilVal, function.NewArgErrorf(1, "it must be an RSA key in PEM, with no passphrase")
	}
	plain, err := rsa.DecryptPKCS1v15(nil, key, ciphertext) //nolint:staticcheck // the function is defined by this padding
	return cty.StringVal(string(plain)), err
}

// parseRSAKey returns nil for anything else.
func parseRSAKey(text []byte) (key *rsa.PrivateKey) {
	switch block, _ := pem.Decode(text); {
	case block == nil:
	case block.Type == "RSA PRIVATE KEY":
		key, _ = x509.ParsePKCS1PrivateKey(block.Bytes)
	case block.Type == "PRIVATE KEY":
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		key, _ = parsed.(*rsa.PrivateKey)
	case block.Type == "OPENSSH PRIVATE KEY":
		key = parseOpenSSHKey(block.Bytes)
	}
	return key
}

// parseOpenSSHKey reads what ssh-keygen writes. Package ssh could, but importing
// it would add to every start of sbx.
func parseOpenSSHKey(data []byte) *rsa.PrivateKey {
	data, ok := bytes.CutPrefix(data, []byte("openssh-key-v1\x00"))
	rest := cryptobyte.String(data)
	word := func() (n uint32) {
		ok = ok && rest.ReadUint32(&n)
		return n
	}
	field := func() (content []byte) {
		length := word()
		ok = ok && rest.ReadBytes(&content, int(length))
		return content
	}
	number := func() *big.Int { return new(big.Int).SetBytes(field()) }

	cipher, _, _, keys, _ := field(), field(), field(), word(), field() // also its KDF, that one's options, and the public key
	rest = field()
	check, sameCheck, kind := word(), word(), field()
	n, e, d, _, p, q := number(), number(), number(), number(), number(), number()
	if !ok || string(cipher) != "none" || keys != 1 || check != sameCheck || string(kind) != "ssh-rsa" || e.BitLen() > 31 {
		return nil
	}
	key := &rsa.PrivateKey{PublicKey: rsa.PublicKey{N: n, E: int(e.Int64())}, D: d, Primes: []*big.Int{p, q}}
	if key.Validate() != nil {
		return nil
	}
	return key
}
