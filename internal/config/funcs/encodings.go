package funcs

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
	ctyyaml "github.com/zclconf/go-cty-yaml"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
)

// MaxText is the most text that one value may hold, in bytes.
const MaxText = 32 << 20

func base64Encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func base64Decode(text string) (string, error) {
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err == nil && !utf8.Valid(decoded) {
		err = errors.New("the result is not UTF-8 text")
	}
	return string(decoded), err
}

func base64Gzip(text string) (string, error) {
	var packed strings.Builder
	writer := gzip.NewWriter(&packed)
	_, err := io.WriteString(writer, text)
	// The flush adds an empty block, which OpenTofu's result has.
	err = errors.Join(err, writer.Flush(), writer.Close())
	return base64Encode(packed.String()), err
}

func base64Gunzip(text string) (string, error) {
	packed, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return "", err
	}
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return "", fmt.Errorf("it is not gzip: %w", err)
	}
	// One byte too many is enough for the budget to refuse the result.
	data, err := io.ReadAll(io.LimitReader(reader, MaxText+1))
	return string(data), err
}

// transcoding makes a function of a text and the IANA name of a character encoding.
func transcoding(change func(text string, to encoding.Encoding) (string, error)) function.Function {
	return define(cty.String, func(args []cty.Value) (cty.Value, error) {
		found, err := ianaindex.IANA.Encoding(args[1].AsString())
		if err != nil || found == nil {
			return cty.NilVal, function.NewArgErrorf(1, `sbx has no encoding %q; use an IANA name, such as "UTF-16LE"`, args[1].AsString())
		}
		text, err := change(args[0].AsString(), found)
		if err != nil {
			return cty.NilVal, function.NewArgError(0, err)
		}
		return cty.StringVal(text), nil
	}, stringParam("string"), stringParam("encoding"))
}

func textEncode(text string, to encoding.Encoding) (string, error) {
	encoded, err := to.NewEncoder().String(text)
	if err != nil {
		return "", errors.New("it has a character that the encoding lacks")
	}
	return base64Encode(encoded), nil
}

func textDecode(text string, from encoding.Encoding) (string, error) {
	encoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return "", err
	}
	decoded, err := from.NewDecoder().Bytes(encoded)
	if err != nil || bytes.ContainsRune(decoded, utf8.RuneError) {
		return "", errors.New("it has bytes that mean nothing in that encoding")
	}
	return string(decoded), nil
}

func jsonDecode(args []cty.Value) (cty.Value, error) {
	if _, tooDeep := hclscan.JSON([]byte(args[0].AsString()), false); tooDeep >= 0 {
		return cty.NilVal, function.NewArgError(0, hclscan.ErrTooDeep)
	}
	return stdlib.JSONDecode(args[0])
}

// yamlDecode leaves out the library's first pass for the type, which would expand
// every alias before the budget has seen the result.
func (h Host) yamlDecode(args []cty.Value) (value cty.Value, err error) {
	src := []byte(args[0].AsString())
	if err = h.Meter.YAML(src); err == nil {
		value, err = ctyyaml.Standard.Unmarshal(src, cty.DynamicPseudoType)
	}
	if err != nil {
		return cty.NilVal, function.NewArgError(0, err)
	}
	return value, nil
}

func uuidV5(args []cty.Value) (cty.Value, error) {
	name := args[0].AsString()
	space, known := map[string]uuid.UUID{
		"dns": uuid.NameSpaceDNS, "url": uuid.NameSpaceURL, "oid": uuid.NameSpaceOID, "x500": uuid.NameSpaceX500,
	}[name]
	if !known {
		var err error
		if space, err = uuid.Parse(name); err != nil {
			return cty.NilVal, function.NewArgErrorf(0, `it must be "dns", "url", "oid", "x500" or a UUID`)
		}
	}
	return cty.StringVal(uuid.NewSHA1(space, []byte(args[1].AsString())).String()), nil
}
