package view

import (
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

// File is a file in a sandbox, with the path that leads to it.
type File struct {
	sdk.FileInfo
	Path string
}

type fileJSON struct {
	Path       string    `json:"path"`
	Name       string    `json:"name"`
	Type       string    `json:"type"`
	Mode       string    `json:"mode"`
	Size       int64     `json:"size"`
	ModifiedAt time.Time `json:"modified_at"`
	LinkTarget string    `json:"link_target,omitempty"`

	PathBase64       []byte `json:"path_base64,omitempty"`
	NameBase64       []byte `json:"name_base64,omitempty"`
	LinkTargetBase64 []byte `json:"link_target_base64,omitempty"`
}

// fileType returns a type's name, and its letter in a listing.
func fileType(mode fs.FileMode) (name, letter string) {
	switch mode.Type() {
	case 0:
		return "file", "-"
	case fs.ModeDir:
		return "directory", "d"
	case fs.ModeSymlink:
		return "symlink", "l"
	default:
		return "other", "?"
	}
}

// Files lists files in a sandbox.
func (v *View) Files(files []File) {
	objects, rows := make([]fileJSON, len(files)), make([][]string, len(files))
	for i, f := range files {
		kind, letter := fileType(f.Mode)
		objects[i] = fileJSON{
			f.Path, f.Name, kind, fmt.Sprintf("%04o", f.Mode.Perm()), f.Size, f.ModTime.UTC(), f.LinkTarget,
			jsonout.Exact(f.Path), jsonout.Exact(f.Name), jsonout.Exact(f.LinkTarget),
		}
		name := f.Path
		if f.LinkTarget != "" {
			name += " -> " + f.LinkTarget
		}
		rows[i] = []string{letter + f.Mode.Perm().String()[1:], strconv.FormatInt(f.Size, 10), f.ModTime.Local().Format("2006-01-02 15:04"), name}
	}
	if !v.JSON {
		termtext.WriteTable(v.Out, "", rows)
		return
	}
	v.emit(jsonout.Field("files", objects))
}
