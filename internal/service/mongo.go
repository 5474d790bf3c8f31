package service

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// probeMongo makes the first user, which a server with none lets a local client
// do. One that has it says "unauthorized", and is just as ready. That one command
// is written out here, since a driver would be larger than the rest of this package.
func probeMongo(ctx context.Context, runtime sdk.Runtime, access model.Access) error {
	const (
		opMsg        = 2013
		unauthorized = 13
	)
	conn, err := dial(ctx, runtime, access.Port)
	if err != nil {
		return err
	}
	defer conn.Close()
	command := document(text("createUser", access.User), text("pwd", access.Password), element(bsonArray, "roles", document(text("0", "root"))), text("$db", "admin"))
	// After its length: the request's id, what it answers, the operation, flags, and the kind of section.
	if _, err := conn.Write(sized(4, slices.Concat(int32s(1, 0, opMsg, 0), []byte{0}, command))); err != nil {
		return err
	}
	var length uint32
	if err := binary.Read(conn, binary.LittleEndian, &length); err != nil {
		return err
	}
	reply, err := io.ReadAll(io.LimitReader(conn, int64(length)-4))
	ok := element(bsonDouble, "ok", binary.LittleEndian.AppendUint64(nil, math.Float64bits(1)))
	if err == nil && !bytes.Contains(reply, ok) && !bytes.Contains(reply, element(bsonInt32, "code", int32s(unauthorized))) {
		return errors.New("it refuses to create its first user")
	}
	return err
}

const (
	bsonDouble = 0x01
	bsonString = 0x02
	bsonArray  = 0x04
	bsonInt32  = 0x10
)

func int32s(numbers ...uint32) (encoded []byte) {
	for _, number := range numbers {
		encoded = binary.LittleEndian.AppendUint32(encoded, number)
	}
	return encoded
}

// sized prefixes content with its length plus extra.
func sized(extra int, content []byte) []byte {
	return append(int32s(uint32(len(content)+extra)), content...)
}

func element(kind byte, name string, value []byte) []byte {
	return slices.Concat([]byte{kind}, []byte(name+"\x00"), value)
}

func text(name, value string) []byte {
	return element(bsonString, name, sized(0, []byte(value+"\x00")))
}

func document(elements ...[]byte) []byte { return sized(4, append(slices.Concat(elements...), 0)) }
