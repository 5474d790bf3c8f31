package state

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/crypto/argon2"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/memo"
)

// A secret's digest is made in two rounds. The first, keyed from the database,
// is all that schema version 1 had. The second takes only the first's result, so
// old records are migrated without their secrets. It is keyed from outside the
// database; in shared state, where machines have nothing else in common, it is slow.

const (
	hardenedPrefix = "v2:"

	keyFile       = "digest.key"
	digestCache   = "digests"
	cacheLifetime = 7 * 24 * time.Hour

	// Argon2id's passes and memory. They are part of the schema.
	slowPasses, slowKiB = 3, 64 << 10
)

// slowSlots bounds the memory that slow digests take together.
var slowSlots = make(chan struct{}, 4)

type digester struct {
	home string
	salt []byte // from the database

	key  memo.Map[struct{}, []byte]
	slow memo.Map[string, string]
}

// Digest returns what records store in place of a secret. The database alone is
// not enough to test a guess against it; in shared state it is, but slowly.
func (s *Store) Digest(name, value string) (string, error) {
	return s.harden(keyed(s.digests.salt, name+"="+value))
}

func keyed(key []byte, text string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

func (s *Store) harden(cheap string) (string, error) {
	d := &s.digests
	if s.shared {
		return d.slow.Get(cheap, func() (string, error) { return hardenedPrefix + hex.EncodeToString(d.slowDigest(cheap)), nil })
	}
	key, err := d.localKey()
	if err != nil {
		return "", fmt.Errorf("reading the key of secrets' digests: %w", err)
	}
	return hardenedPrefix + keyed(key, cheap), nil
}

// slowDigest caches its results in sbx's home, if it can, so that a machine pays once for each secret.
func (d *digester) slowDigest(cheap string) []byte {
	cached := ""
	if key, err := d.localKey(); err == nil {
		cached = filepath.Join(d.home, digestCache, keyed(key, cheap))
		text, _ := os.ReadFile(cached) // what is missing or damaged is made again
		if digest, err := hex.DecodeString(string(text)); err == nil && len(digest) == sha256.Size {
			return digest
		}
	}
	slowSlots <- struct{}{}
	digest := argon2.IDKey([]byte(cheap), d.salt, slowPasses, slowKiB, 1, sha256.Size)
	<-slowSlots
	if cached != "" && os.MkdirAll(filepath.Dir(cached), 0o700) == nil {
		_ = atomicfile.WriteCache(cached, hex.AppendEncode(nil, digest)) // it only saves time
	}
	return digest
}

func (d *digester) localKey() ([]byte, error) {
	return d.key.Get(struct{}{}, func() ([]byte, error) {
		path := filepath.Join(d.home, keyFile)
		key, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			if err = createKey(path); err == nil {
				key, err = os.ReadFile(path)
			}
		}
		if err == nil && len(key) < 16 {
			err = fmt.Errorf("%s is damaged; restore it, or remove it and apply again", path)
		}
		return key, err
	})
}

// createKey keeps a key that another process has just created.
func createKey(path string) error {
	home := filepath.Dir(path)
	unlock, err := LockFolder(context.Background(), home, keyFile) // it is held for one write
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicfile.Write(path, []byte(rand.Text()), 0o600)
}

func (d *digester) sweep() {
	dir := filepath.Join(d.home, digestCache)
	entries, _ := os.ReadDir(dir) // there may be none
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > cacheLifetime {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // the next sweep tries again
		}
	}
}
