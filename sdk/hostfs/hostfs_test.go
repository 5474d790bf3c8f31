package hostfs_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

func TestHoldersTakeTurnsThoughEachRemovesTheFolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "box")
	var inside atomic.Int32
	var holders sync.WaitGroup
	for range 8 {
		holders.Go(func() {
			for range 200 {
				held, err := hostfs.MakeAndHold(t.Context(), path)
				if err != nil {
					t.Error(err)
					return
				}
				inside.Add(1)
				if _, err := os.Stat(path); err != nil || inside.Add(-1) != 0 {
					t.Errorf("the hold is shared, or on a folder that is gone (%v)", err)
				}
				held.ReleaseAndTidy()
			}
		})
	}
	holders.Wait()
	if _, err := hostfs.HoldFolder(t.Context(), path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("afterwards, holding gave %v", err)
	}
}

func TestReadersKeepOffOnlyWriters(t *testing.T) {
	path := t.TempDir()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 2 {
		held, err := hostfs.ShareFolder(ended, path)
		if err != nil {
			t.Fatal(err)
		}
		defer held.Release()
	}
	if _, err := hostfs.HoldFolder(ended, path); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestLinkIsFollowedOnlyOnRequest(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(t.TempDir(), link); err != nil {
		t.Fatal(err)
	}
	if _, err := hostfs.MakeAndHold(t.Context(), link); err == nil {
		t.Error("a link was held")
	}
	held, err := hostfs.MakeAndHold(t.Context(), link+"/.")
	if err != nil {
		t.Fatal(err)
	}
	held.Release()
}

func TestSocketAtALongPath(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("long", 40), "socket")
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	listener, err := hostfs.Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := hostfs.Dial(path)
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
}
