package funcs

import (
	"errors"
	"fmt"
	"math/big"
	"net"
	"strings"

	"github.com/apparentlymart/go-cidr/cidr"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/gocty"
)

// maxNewBits is how far cidrsubnets extends a prefix, as in OpenTofu.
const maxNewBits = 32

// onNetwork makes a function whose first argument is a prefix in CIDR notation.
func onNetwork(result cty.Type, call func(*net.IPNet, []cty.Value) (cty.Value, error), params ...function.Parameter) function.Function {
	return define(result, withNetwork(call), append([]function.Parameter{stringParam("prefix")}, params...)...)
}

func withNetwork(call func(*net.IPNet, []cty.Value) (cty.Value, error)) func([]cty.Value) (cty.Value, error) {
	return func(args []cty.Value) (cty.Value, error) {
		_, network, err := net.ParseCIDR(withoutLeadingZeros(args[0].AsString()))
		if err != nil {
			return cty.NilVal, function.NewArgErrorf(0, `%q is not a prefix, such as "10.0.0.0/16"`, args[0].AsString())
		}
		return call(network, args)
	}
}

// withoutLeadingZeros reads 010 as ten, as OpenTofu does. Package net refuses it.
func withoutLeadingZeros(address string) string {
	var plain strings.Builder
	leading := true
	for i, c := range []byte(address) {
		if leading && c == '0' && i+1 < len(address) && !isSeparator(address[i+1]) {
			continue
		}
		plain.WriteByte(c)
		leading = isSeparator(c)
	}
	return plain.String()
}

func isSeparator(c byte) bool { return c == '.' || c == ':' || c == '/' }

// whole reads the argument at an index as a whole number.
func whole[T int | *big.Int](args []cty.Value, index int) (number T, err error) {
	if err := gocty.FromCtyValue(args[index], &number); err != nil {
		return number, function.NewArgError(index, err)
	}
	return number, nil
}

func cidrHost(network *net.IPNet, args []cty.Value) (cty.Value, error) {
	number, err := whole[*big.Int](args, 1)
	if err != nil {
		return cty.NilVal, err
	}
	host, err := cidr.HostBig(network, number)
	return cty.StringVal(host.String()), err
}

func cidrNetmask(network *net.IPNet, _ []cty.Value) (cty.Value, error) {
	if network.IP.To4() == nil {
		return cty.NilVal, function.NewArgErrorf(0, "only an IPv4 prefix has a netmask")
	}
	return cty.StringVal(net.IP(network.Mask).String()), nil
}

func cidrSubnet(network *net.IPNet, args []cty.Value) (cty.Value, error) {
	bits, err := whole[int](args, 1)
	if err != nil {
		return cty.NilVal, err
	}
	number, err := whole[*big.Int](args, 2)
	if err != nil {
		return cty.NilVal, err
	}
	subnet, err := cidr.SubnetBig(network, bits, number)
	if err != nil {
		return cty.NilVal, err
	}
	return cty.StringVal(subnet.String()), nil
}

// cidrSubnets puts each subnet at the first address, after the one before, that is aligned to its size.
func cidrSubnets(network *net.IPNet, args []cty.Value) (cty.Value, error) {
	length, width := network.Mask.Size()
	first := new(big.Int).SetBytes(network.IP)
	used := new(big.Int)
	var subnets []string
	for i := 1; i < len(args); i++ {
		bits, err := whole[int](args, i)
		if err != nil {
			return cty.NilVal, err
		}
		if most := min(maxNewBits, width-length); bits < 1 || bits > most {
			return cty.NilVal, function.NewArgErrorf(i, "it must add at least 1 bit, and at most %d", most)
		}
		hostBits := uint(width - length - bits)
		size := new(big.Int).Lsh(big.NewInt(1), hostBits)
		offset := new(big.Int).Add(used, size)
		offset.Sub(offset, big.NewInt(1)).Rsh(offset, hostBits).Lsh(offset, hostBits)
		if offset.BitLen() > width-length {
			return cty.NilVal, function.NewArgErrorf(i, "%s has no room left for a /%d", network, length+bits)
		}
		used.Add(offset, size)
		subnet := net.IPNet{IP: offset.Add(offset, first).FillBytes(make([]byte, width/8)), Mask: net.CIDRMask(length+bits, width)}
		subnets = append(subnets, subnet.String())
	}
	return listOf(cty.String, stringValues(subnets)), nil
}

func cidrContains(network *net.IPNet, args []cty.Value) (cty.Value, error) {
	text := withoutLeadingZeros(args[1].AsString())
	first := net.ParseIP(text)
	last := first
	if _, inner, err := net.ParseCIDR(text); err == nil {
		first, last = cidr.AddressRange(inner)
	}
	switch {
	case first == nil:
		return cty.NilVal, function.NewArgError(1, fmt.Errorf("%q is neither an address nor a prefix", args[1].AsString()))
	case (first.To4() == nil) != (network.IP.To4() == nil):
		return cty.NilVal, errors.New("one argument is IPv4, and the other IPv6")
	default:
		return cty.BoolVal(network.Contains(first) && network.Contains(last)), nil
	}
}
