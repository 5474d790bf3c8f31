package cli

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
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
	days, rest := "0", text
	if before, after, found := strings.Cut(text, "d"); found {
		days, rest = before, cmp.Or(after, "0")
	}
	hours, daysErr := time.ParseDuration(days + "h")
	duration, err := time.ParseDuration(rest)
	if daysErr != nil || err != nil || hours < 0 || duration < 0 || hours > (math.MaxInt64-duration)/24 {
		return errors.New("write a duration like 90s, 1h30m or 7d")
	}
	*f.value = 24*hours + duration
	return nil
}

// sizeFlag is a number of bytes, spelled as in a configuration.
type sizeFlag struct{ value *int64 }

func (f sizeFlag) Type() string   { return "SIZE" }
func (f sizeFlag) String() string { return strconv.FormatInt(*f.value, 10) }

func (f sizeFlag) Set(text string) error {
	size, err := units.RAMInBytes(text)
	if bare := strings.Trim(text, "0123456789. ") == ""; err != nil || bare || size <= 0 {
		return errors.New("write a size like 512b, 64KiB or 10m")
	}
	*f.value = size
	return nil
}
