package dockerclient

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"strings"
)

// Progress is one message of the stream that a pull or a build answers with.
type Progress struct {
	ID, Status, Stream, Error string

	ProgressDetail struct{ Current, Total int64 }
	ErrorDetail    struct{ Message string }
	Aux            json.RawMessage
}

// ReadProgress reads such a stream to its end and closes it. The engine reports a
// failure as one more message, which becomes the error.
func ReadProgress(stream io.ReadCloser, handle func(Progress)) error {
	defer stream.Close()
	for decoder := json.NewDecoder(stream); ; {
		var p Progress
		switch err := decoder.Decode(&p); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case p.Error != "" || p.ErrorDetail.Message != "":
			return errors.New(strings.TrimSpace(cmp.Or(p.ErrorDetail.Message, p.Error)))
		}
		handle(p)
	}
}
