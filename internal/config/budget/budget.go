// Package budget evaluates HCL expressions within limits on steps and on the size
// of values, so that no configuration can hang sbx or exhaust its memory.
package budget

import (
	"math/bits"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/funcs"
)

// The budget is counted, not timed, so that a configuration is valid on every
// machine or on none. A step is about a fifth of a microsecond, or 16 bytes.
const (
	stepsPerSandbox = 2_000
	maxElements     = 1_000_000
	maxText         = funcs.MaxText
	maxExponent     = 3325 // in bits: a little over 1e1000
	maxDigits       = 10_000

	bytesPerStep   = 16
	pairsPerStep   = 16 // of the types that cty compares to find a common one
	nodeSteps      = 2
	elementSteps   = 2
	callSteps      = 10
	iterationSteps = 12
	problemSteps   = 20
	gzipSteps      = 1_000 // to clear a compressor's tables
)

// MaxSteps is a variable so that tests can lower it.
var MaxSteps int64 = 10_000_000

// limitError describes a limit that was exceeded.
type limitError string

const (
	tooManySteps    limitError = "The configuration takes more than 10,000,000 steps to evaluate, and ran out here. Loop over less, or compute what repeats once, in a local."
	tooManyElements limitError = "A value may hold 1,000,000 elements, at all depths together."
	tooMuchText     limitError = "A value may hold 32 MiB of text. Copy a large file with the source of a file block."
	numberTooLarge  limitError = "A number may have 10,000 digits, and an exponent between -1000 and 1000."
)

// Budget is what one run has spent on expressions. HCL has no way to stop an
// evaluation, so its methods panic with a limitError, which [Budget.Evaluate] recovers.
type Budget struct {
	spent int64

	// exceeded stays set, since try() and can() swallow the panic.
	exceeded limitError
}

// Exceeded reports whether a limit has been exceeded.
func (b *Budget) Exceeded() bool { return b.exceeded != "" }

func (b *Budget) require(holds bool, limit limitError) {
	if !holds && b.exceeded == "" {
		b.exceeded = limit
	}
	if b.exceeded != "" {
		panic(b.exceeded)
	}
}

func (b *Budget) spend(steps int64) {
	b.spent += steps
	b.require(b.spent <= MaxSteps, tooManySteps)
}

// Spend charges for work that a function does.
func (b *Budget) Spend(steps int64) { b.spend(steps) }

// AddSandbox extends the budget for one more sandbox.
func (b *Budget) AddSandbox() { b.spent = max(b.spent-stepsPerSandbox, 0) }

// size is how much a value holds. A part that is shared counts each time, as it
// does for any traversal of the value.
type size struct {
	elements, text int64
	numeralSteps   int64 // to write its numbers in decimal
	pairs          int64 // of the elements of each tuple and object
	unknown        bool
}

func (b *Budget) checkSize(s size) {
	b.require(s.elements <= maxElements, tooManyElements)
	b.require(s.text <= maxText, tooMuchText)
}

// measure charges for traversing a value, and checks it against the limits.
func (b *Budget) measure(value cty.Value) (s size) {
	b.add(&s, value, elementSteps)
	return s
}

func (b *Budget) add(s *size, value cty.Value, steps int64) {
	b.spend(steps)
	value, _ = value.Unmark()
	switch ty := value.Type(); {
	case !value.IsKnown():
		s.unknown = true
	case value.IsNull():
	case ty == cty.String:
		s.text += int64(len(value.AsString()))
	case ty == cty.Number:
		s.numeralSteps += numeralSteps(value)
		b.checkNumber(value)
		if !value.AsBigFloat().IsInt() { // cty compares those in decimal
			b.spend(numeralSteps(value))
		}
	case value.CanIterateElements():
		length := int64(value.LengthInt())
		s.elements += length
		b.checkSize(*s)
		if ty.IsSetType() {
			steps += sortSteps(value)
			b.spend(length * steps)
		} else if !ty.IsCollectionType() {
			s.pairs += length * length
		}
		for key, element := range value.Elements() {
			if ctyval.IsMapping(ty) {
				s.text += int64(len(key.AsString()))
				b.spend(elementSteps)
			}
			b.add(s, element, steps)
		}
	}
	b.checkSize(*s)
}

// sortSteps is what each element adds to traversing a set, which cty sorts every time.
func sortSteps(set cty.Value) int64 {
	comparisons := int64(bits.Len(uint(set.LengthInt())))
	if set.Type().ElementType() == cty.String {
		return comparisons / 2
	}
	return comparisons * 4
}

// escapes is how much longer a value's text gets in JSON, which escapes some bytes as six.
func escapes(value cty.Value) (extra int64) {
	for _, part := range cty.DeepValues(value) {
		text, _ := ctyval.Text(part)
		for _, c := range []byte(text) {
			switch {
			case c == '\n' || c == '\t' || c == '"' || c == '\\':
				extra++
			case c < ' ' || c == '<' || c == '>' || c == '&':
				extra += 5
			}
		}
	}
	return extra
}

// numeralSteps follows math/big, which works out every digit that the precision allows.
func numeralSteps(number cty.Value) int64 {
	float := number.AsBigFloat()
	exponent := int64(float.MantExp(nil))
	width := int64(float.Prec()) + max(exponent, -exponent)
	return callSteps + width*width/2048
}

func (b *Budget) checkNumber(number cty.Value) {
	exponent := number.AsBigFloat().MantExp(nil)
	b.require(-maxExponent <= exponent && exponent <= maxExponent, numberTooLarge)
}

// checkNumeral checks a value that is about to be converted to a number, if it is text.
func (b *Budget) checkNumeral(value cty.Value) {
	if text, ok := ctyval.Text(value); ok {
		b.require(len(text) <= maxDigits, numberTooLarge)
		b.spend(int64(len(text)))
		if number, err := cty.ParseNumberVal(text); err == nil {
			b.checkNumber(number)
		}
	}
}
