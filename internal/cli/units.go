package cli

import (
	"errors"
	"strconv"
	"time"

	"github.com/sbx-provisioner/sbx/internal/quantity"
)

// durationFlag is a duration, spelled as in a configuration.
type durationFlag struct{ value *time.Duration }

func (f durationFlag) Type() string { return "DURATION" }

func (f durationFlag) String() string {
	if *f.value == 0 {
		return "0"
	}
	return f.value.String()
}

func (f durationFlag) Set(text string) error {
	duration, ok := quantity.Duration(text)
	if !ok {
		return errors.New("write a duration like 90s, 1h30m or 7d")
	}
	*f.value = duration
	return nil
}

// sizeFlag is a number of bytes, spelled as in a configuration.
type sizeFlag struct{ value *int64 }

func (f sizeFlag) Type() string   { return "SIZE" }
func (f sizeFlag) String() string { return strconv.FormatInt(*f.value, 10) }

func (f sizeFlag) Set(text string) error {
	size, ok := quantity.Size(text)
	if !ok || size <= 0 {
		return errors.New("write a size like 512b, 64KiB or 10m")
	}
	*f.value = size
	return nil
}
